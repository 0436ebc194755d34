"""Landlock: which files, ports and processes a process and its descendants can reach."""

import os
import stat
import struct

from loopq_worker.launch.refusals import Unconfinable
from loopq_worker.sandbox.kernel import call, open_exactly

OLDEST_ABI = 6  # Linux 6.12, the first that can keep signals inside a sandbox.
_UDP_ABI = 10

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_RULE, _PORT_RULE = 1, 2

_WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_SOCK, _MAKE_BLOCK = 1 << 6, 1 << 9, 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV = 1 << 13, 1 << 14, 1 << 15
_HANDLED = (1 << 16) - 2  # All but the right to execute, which takes the right to read anyway.
_FOR_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV

# Each includes the one before, and reaches everything beneath a directory.
LIST = _READ_DIR
READ = LIST | _READ_FILE
WRITE = _HANDLED & ~(_MAKE_CHAR | _MAKE_SOCK | _MAKE_BLOCK)

_BIND_TCP, _CONNECT_TCP, _BIND_UDP, _SEND_UDP = 1, 2, 4, 8
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
_DNS_PORT = 53


def require_abi() -> int:
    """The kernel's Landlock version, if it is recent enough."""
    try:
        abi = call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise Unconfinable(
            f"Landlock is not available ({error.strerror}); it needs Linux 6.12 or later with landlock in the lsm= list"
        ) from None
    if abi < OLDEST_ABI:
        raise Unconfinable(f"the kernel has Landlock ABI {abi}, and ABI {OLDEST_ABI} (Linux 6.12) or later is needed")
    return abi


class Ruleset:
    """Whatever it handles is refused unless allowed. Signals and tracing never leave the domain that it makes."""

    def __init__(self, files: int = _HANDLED, ports: tuple[int, ...] | None = None) -> None:
        """With `ports`, TCP may connect to those alone. A kernel that can limit UDP keeps it to DNS."""
        network, rules = 0, []
        if ports is not None:
            network, rules = _BIND_TCP | _CONNECT_TCP, [(_CONNECT_TCP, port) for port in ports]
            if require_abi() >= _UDP_ABI:
                network |= _BIND_UDP | _SEND_UDP
                rules += [(_BIND_UDP, 0), (_SEND_UDP, _DNS_PORT)]
        handled = struct.pack("QQQ", files, network, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS)
        self._fd = call("syscall", _CREATE_RULESET, handled, len(handled), 0, subject="landlock_create_ruleset")
        for rule in rules:
            call("syscall", _ADD_RULE, self._fd, _PORT_RULE, struct.pack("QQ", *rule), 0, subject=f"port {rule[1]}")

    def allow(self, path: str, rights: int) -> None:
        """The rule belongs to the file that is at this resolved path now, not to its name."""
        if (fd := open_exactly(path)) is None:
            return
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FOR_FILES
        if rights:
            call("syscall", _ADD_RULE, self._fd, _PATH_RULE, struct.pack("=Qi", rights, fd), 0, subject=path)
        os.close(fd)

    def enter(self) -> None:
        call("syscall", _RESTRICT_SELF, self._fd, 0, subject="landlock_restrict_self")
        os.close(self._fd)


def scope_signals() -> None:
    """From now on this process can signal only itself and its descendants."""
    ruleset = Ruleset(_REFER)  # Every ruleset forbids moves between directories unless it says otherwise.
    ruleset.allow("/", _REFER)
    ruleset.enter()
