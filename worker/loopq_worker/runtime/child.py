"""What a forked worker process does, and the messages between it and its supervisor."""

import asyncio
import signal
import socket

import uvloop

from loopq_worker.errors import CommandUnconfined, ConfigError
from loopq_worker.runtime.logs import log
from loopq_worker.runtime.worker import Worker

# A closed terminal stops a worker gently too, unless it was started under nohup.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN))
DRAIN, CANCEL = b"d", b"c"
READY, FATAL = b"r", b"f"  # the text of the error follows FATAL


async def _serve(worker: Worker, line: socket.socket) -> None:
    loop = asyncio.get_running_loop()

    def hear() -> None:
        try:
            message = line.recv(1)
        except OSError:
            message = b""
        if not message:
            loop.remove_reader(line)
        {DRAIN: worker.drain, CANCEL: worker.cancel, b"": worker.orphan}[message]()

    async def announce() -> None:
        await worker.joined.wait()
        line.send(READY)

    # A terminal or a service manager signals every process, so only the supervisor counts signals.
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, worker.drain)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    loop.add_reader(line, hear)
    announcer = asyncio.create_task(announce())
    try:
        await worker.run()
    finally:
        announcer.cancel()


def main(worker: Worker, line: socket.socket) -> int:
    try:
        uvloop.run(_serve(worker, line))
    except (ConfigError, CommandUnconfined) as error:
        line.sendall(FATAL + str(error).encode(errors="replace"))
        return 1
    except Exception:
        log.exception("worker_failed")
        return 1
    return 0
