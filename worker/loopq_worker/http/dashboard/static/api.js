// Talking to the server. The token travels only in a header, so a request from another site carries nothing.

const STORED = "loopq.token";
const PATIENCE_MS = 20_000;

export const session = {
  token: sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED),
  name: null,
  scopes: [],
};

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function request(path, options = {}) {
  const headers = { Authorization: `Bearer ${session.token}`, ...options.headers };
  let response;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(path, { ...options, headers, signal, credentials: "omit", cache: "no-store" });
  } catch {
    throw new ApiError(0, "The loopq server did not answer.");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new ApiError(
    response.status,
    body?.detail ?? `The server's answer (HTTP ${response.status}) could not be read.`,
  );
}

export const get = (path, parameters = {}) => request(`dashboard/${path}${query(parameters)}`);

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const may = (scope) => session.scopes.includes(scope);

export async function identify() {
  Object.assign(session, await request("v1/token"));
}

export async function signIn(token, remember) {
  signOut();
  if (!/^[!-~]+$/.test(token)) throw new ApiError(401, "A token has no spaces or accents.");
  session.token = token;
  try {
    await identify();
  } catch (error) {
    signOut();
    throw error;
  }
  (remember ? localStorage : sessionStorage).setItem(STORED, token);
}

export function signOut() {
  Object.assign(session, { token: null, name: null, scopes: [] });
  sessionStorage.removeItem(STORED);
  localStorage.removeItem(STORED);
}
