"""Starts one program: no shell, only PATH, default signals, a process group of its own."""

import errno
import os
import resource
import signal
from collections.abc import Sequence

_SIGNALS = tuple(int(number) for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


class Spawner:
    def __init__(self, argv: Sequence[str], folder: str, memory_mb: int | None) -> None:
        self.argv = argv
        self.folder = folder
        self.memory_mb = memory_mb
        self._environment = {"PATH": os.environ["PATH"]}
        if memory_mb is not None:
            import subprocess  # noqa: F401 - now, because a cell cannot read the launcher's library once it is confined.

    def spawn(self, stdin: int, stdout: int, stderr: int) -> int:
        os.chdir(self.folder)
        if self.memory_mb is not None:
            return self._spawn_limited(stdin, stdout, stderr, self.memory_mb << 20)
        dup = os.POSIX_SPAWN_DUP2
        return os.posix_spawnp(
            self.argv[0],
            list(self.argv),
            self._environment,
            file_actions=((dup, stdin, 0), (dup, stdout, 1), (dup, stderr, 2)),
            setpgroup=0,
            setsigdef=_SIGNALS,
            setsigmask=(),
        )

    def _spawn_limited(self, stdin: int, stdout: int, stderr: int, limit: int) -> int:
        import subprocess

        def prepare() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

        child = subprocess.Popen(
            self.argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=self._environment,
            process_group=0,
            preexec_fn=prepare,
        )
        child.returncode = 0  # The caller reaps it, not Popen's finalizer.
        return child.pid

    def explain(self, error: Exception) -> str:
        """Why the program did not start, in words."""
        program = self.argv[0]
        if not isinstance(error, OSError):
            return f"cannot start {program!r}: {error}"
        reason = error.strerror
        if error.filename == self.folder:
            reason = f"cannot enter its folder {self.folder}: {reason}"
        elif error.errno == errno.ENOEXEC:
            reason = "it is not a program for this machine; a script needs a first line such as #!/bin/sh"
        elif error.errno == errno.EACCES:
            reason = f"{reason}; is it an executable file (chmod +x)?"
        elif error.errno == errno.ENOENT and "/" not in program:
            reason = "it is not on PATH, or its interpreter is missing"
        elif error.errno == errno.ENOENT and os.path.exists(os.path.join(self.folder, program)):
            reason = "the interpreter that it names is missing; check its #! line, which must not end in CRLF"
        return f"cannot start {program!r}: {reason}"
