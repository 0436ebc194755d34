// The one refresh loop. It asks at a fixed pace, one round at a time, so a busy queue costs no more than a quiet one.

const VISIBLE_MS = 1500;
const HIDDEN_MS = 30_000;

let hooks;
let timer;
let running = false;
let again = false;

export function start(given) {
  hooks = given;
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}

/** Draw the page from what is already loaded. */
export const redraw = () => hooks.draw();

/** Load and draw, now or as soon as the round in flight ends. */
export async function refresh() {
  again = true;
  if (running) return;
  running = true;
  clearTimeout(timer);
  try {
    while (again) {
      again = false;
      await hooks.load();
      hooks.draw();
    }
  } finally {
    running = false;
    timer = setTimeout(refresh, document.hidden ? HIDDEN_MS : VISIBLE_MS);
  }
}
