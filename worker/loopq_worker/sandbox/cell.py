"""A cell: a process that is confined once for one program, and then runs it for one job at a time.

The launcher sends a job as the program's three pipes, and a cancel as a message without them. A cell takes another job
only if the last one left no process and no file behind. Otherwise it exits, and its keeper kills what remains.
"""

import marshal
import os
import select
import signal
import socket
import struct

from loopq_worker.launch.groups import signal_group
from loopq_worker.launch.host import Tripwire
from loopq_worker.launch.spawn import Spawner, limit_memory
from loopq_worker.sandbox import kernel, landlock, mounts, seccomp
from loopq_worker.sandbox.survey import View

PIPES = struct.Struct("3i")
LONGEST_REPLY = 16384
_HEADROOM = 16 << 20
_ANCILLARY = socket.CMSG_SPACE(PIPES.size)


def reply(channel: socket.socket, code: int | None, problem: str, reusable: bool) -> None:
    """Say how a job ended. A cell's first reply, with no code, says whether it could be confined."""
    channel.send(marshal.dumps((code, problem[: LONGEST_REPLY // 8], reusable)))


def confine(view: View, spawner: Spawner, namespaces: bool, keeper: socket.socket) -> list[mounts.Scratch]:
    os.setsid()
    ruleset = landlock.Ruleset(ports=None if view.network is True else view.network or ())
    for path, (rights, _) in view.entries.items():
        if rights > 0:
            ruleset.allow(path, rights)
    scratch = mounts.arrange(view, spawner.memory_mb) if namespaces else []
    for each in scratch:
        ruleset.allow(each.path, landlock.WRITE)
    # The host's /proc would show every command line, and the worker's may hold a password.
    ruleset.allow("/proc", landlock.READ if namespaces else landlock.LIST)
    spawner.folder = view.folder
    _adopt_memory_limit(spawner)
    kernel.drop_privileges()
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)  # Its memory is a copy of the launcher's, with other jobs' arguments.
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
    ruleset.enter()
    listener = seccomp.confine(view.network, namespaces=namespaces, writes=bool(view.writes))
    if listener is not None:
        socket.send_fds(keeper, [b"."], [listener])
        os.close(listener)
    keeper.close()
    return scratch


def _adopt_memory_limit(spawner: Spawner) -> None:
    """If the cell fits within its program's limit, the program can inherit it, which saves a slow fork."""
    if spawner.memory_mb is not None:
        with open("/proc/self/statm", "rb") as sizes:
            used = int(sizes.read().split()[5]) * os.sysconf("SC_PAGE_SIZE")
        if used + _HEADROOM < spawner.memory_mb << 20:
            limit_memory(spawner.memory_mb)
            spawner.memory_mb = None


def serve(channel: socket.socket, spawner: Spawner, scratch: list[mounts.Scratch]) -> None:
    tripwire = Tripwire()
    exits = kernel.signal_descriptor(signal.SIGCHLD)
    poller = select.poll()
    poller.register(exits, select.POLLIN)
    poller.register(channel, select.POLLIN)
    reply(channel, None, "", True)
    reusable = True
    while reusable:
        message, ancillary, _, _ = channel.recvmsg(1, _ANCILLARY, socket.MSG_CMSG_CLOEXEC)
        if not message:
            return
        if not ancillary:  # A cancel that crossed its job's end.
            continue
        pipes = PIPES.unpack(ancillary[0][2])
        try:
            pid = spawner.spawn(*pipes)
        except (OSError, ValueError) as error:
            reply(channel, None, spawner.explain(error), True)
            continue
        finally:
            for end in pipes:
                os.close(end)
        tripwire.aim(pid)
        code = None
        while code is None:
            for fd, _ in poller.poll():
                if fd == exits:
                    os.read(exits, 128)
                    code, reusable = _reap(pid)
                    if code is not None:
                        break
                elif channel.recv(1):
                    signal_group(pid, signal.SIGTERM)
                else:
                    return
        for each in scratch:
            reusable = reusable and each.reset()
        reply(channel, code, "", reusable)


def _reap(program: int) -> tuple[int | None, bool]:
    """The program's exit code if it has one, and whether no process is left. Every orphan becomes a cell's child."""
    code = None
    try:
        while (child := os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL))[0]:
            if child[0] == program:
                code = os.waitstatus_to_exitcode(child[1])
    except ChildProcessError:
        return code, True
    return code, False
