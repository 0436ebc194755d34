"""A private Redis server on loopback."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import running, wait_until

IN_MEMORY = {"save": "", "appendonly": "no"}
SYNCED = {"save": "", "appendonly": "yes", "appendfsync": "always", "auto-aof-rewrite-percentage": "0"}


@contextmanager
def redis_server(folder: Path, settings: Mapping[str, str] = IN_MEMORY, program: str = "redis-server") -> Iterator[str]:
    """Gives the URL, with no database number, of a new server that keeps its files in `folder`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = {"bind": "127.0.0.1", "port": str(port), "dir": str(folder), **settings}
    argv = [program, *(word for name, value in options.items() for word in (f"--{name}", value))]
    with running(argv, folder / "server.log") as server:
        # Its own log, not a PING: should another server have taken the port, that one would answer.
        wait_until(lambda: b"Ready to accept connections" in server.log.read_bytes(), server)
        yield f"redis://127.0.0.1:{port}"
