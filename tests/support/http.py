"""A real `loopq serve` for a site, on a free port."""

import json
import subprocess
import tempfile
from contextlib import contextmanager

import httpx

from tests.support.site import LOOPQ

# A token for each scope, under the scope's name, and two with several.
SCOPES = {name: name for name in ("read", "submit", "approve", "admin")} | {
    "service": "read,submit",
    "person": "read,submit,approve",
}
SECRETS = {name: f"secret-of-the-{name}-token" for name in SCOPES}


def bearer(name):
    return {"Authorization": f"Bearer {SECRETS[name]}"}


class Served:
    """`with Served(site) as api:` then `api.get(path)` as the admin, or `api.post(path, body, token="submit")`."""

    def __init__(self, site, *flags, env=None, tokens=True):
        named = {f"LOOPQ_TOKEN_{name.upper()}": f"{SCOPES[name]}:{secret}" for name, secret in SECRETS.items()}
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*LOOPQ, "serve", "--port", "0", "--json", *map(str, flags)],
            env=site.env | (named if tokens else {}) | (env or {}),
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        self.banner = json.loads(self.process.stdout.readline() or "null")
        assert self.banner, self.log()
        self.url = self.banner["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.client = httpx.Client(base_url=self.url, timeout=30, trust_env=False, verify=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
        self.process.communicate()
        with self._log:
            log = self.log()
        assert "Traceback" not in log and "secret-of" not in log, log

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def request(self, method, path, body=None, *, token="admin", headers=None, **params):
        """`body` is bytes to send as they are, or a value to send as JSON. Other keywords make the query."""
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        headers = (bearer(token) if token else {}) | (headers or {})
        return self.client.request(method, path, content=content, headers=headers, params=params or None)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    @contextmanager
    def follow(self, path, last_id=None, **params):
        """Gives an iterator over a stream's messages, as dicts of their fields with `data` parsed."""
        headers = bearer("read") | ({"Last-Event-ID": last_id} if last_id else {})
        with self.client.stream("GET", path, headers=headers, params=params) as response:
            assert response.status_code == 200, response.read()
            yield messages(response.iter_lines())


def messages(lines):
    message = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            message[name] = json.loads(value) if name == "data" else value
        else:
            yield message
            message = {}
