"""A keeper: a cell's parent, which its program cannot signal. It exits only when all of the cell's processes are dead.

It sleeps until the cell exits, the launcher dismisses it, or the launcher dies.
"""

import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from loopq_worker.launch.refusals import Unconfinable
from loopq_worker.launch.spawn import Spawner
from loopq_worker.sandbox import cell, kernel, landlock, metadata, mounts
from loopq_worker.sandbox.survey import View

_DISMISS = signal.SIGUSR1


def fork(channel: socket.socket, view: View, spawner: Spawner, namespaces: bool) -> int:
    """Start a keeper and its cell, which answers on `channel`."""
    launcher = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if not (pid := os.fork()):
            _exit_after(channel, lambda: _keep(launcher, channel, view, spawner, namespaces))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid


def dismiss(keeper: int) -> None:
    os.kill(keeper, _DISMISS)
    os.kill(keeper, signal.SIGCONT)


def _exit_after(channel: socket.socket, work: Callable[[], None]) -> NoReturn:
    """A forked process must never return into the launcher's loop."""
    try:
        work()
    except ConnectionError:
        pass
    except (OSError, Unconfinable) as error:
        cell.reply(channel, None, f"the sandbox could not be set up: {error}", False)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _keep(launcher: int, channel: socket.socket, view: View, spawner: Spawner, namespaces: bool) -> None:
    gc.freeze()  # The launcher's objects must not be finalised here: their descriptors' numbers will be reused.
    signal.set_wakeup_fd(-1)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.closerange(3, channel.fileno())
    os.closerange(channel.fileno() + 1, 0x7FFFFFFF)
    os.setsid()
    os.chdir("/")
    if namespaces:
        mounts.unshare()
        kill_all = None
    else:
        kill_all = _scoped_kill(launcher)
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGCONT)  # The one signal that also wakes a stopped keeper.
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        os.dup2(0, 1)  # The worker takes the end of the launcher's stdout to mean that every keeper has finished.
        _exit_after(channel, lambda: cell.serve(channel, spawner, cell.confine(view, spawner, namespaces, theirs)))
    try:
        channel.close()
        theirs.close()
        _wait(launcher, ours, view.writes)
    finally:
        if kill_all is None:
            os.kill(child, signal.SIGKILL)  # The kernel ends a pid namespace with its first process.
        else:
            kill_all()
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-1, kernel.WAIT_ALL)


def _scoped_kill(launcher: int) -> Callable[[], None]:
    """A way to kill all of this process's descendants at once, and nothing else.

    Unscoped, `kill(-1)` would reach every process of this user. So it is handed out only after the kernel has been
    seen to refuse a signal that it allowed a moment before, with nothing changed but the scope.
    """
    kernel.drop_privileges()
    os.kill(launcher, 0)
    landlock.scope_signals()
    try:
        os.kill(launcher, 0)
    except PermissionError:

        def kill_all() -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(-1, signal.SIGKILL)

        return kill_all
    raise Unconfinable("Landlock does not keep signals inside a sandbox")


def _wait(launcher: int, from_cell: socket.socket, grants: tuple[str, ...]) -> None:
    signals = kernel.signal_descriptor(signal.SIGCHLD, signal.SIGCONT, _DISMISS)
    poller = select.poll()
    poller.register(signals, select.POLLIN)
    poller.register(from_cell, select.POLLIN)
    while os.getppid() == launcher:
        for fd, events in poller.poll():
            if fd == signals:
                if os.read(signals, 128)[0] == _DISMISS or os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    return
            elif fd == from_cell.fileno():
                poller.unregister(fd)
                for listener in socket.recv_fds(from_cell, 1, 1)[1]:
                    poller.register(listener, select.POLLIN)
            elif events & select.POLLIN:
                metadata.answer(fd, grants)
            else:
                poller.unregister(fd)
