"""Serves a `loopq.action` function as a resident program: requests and answers as JSON lines."""

import asyncio
import ctypes
import inspect
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, BinaryIO

import msgspec
from msgspec import Raw

from loopq.actions import Action, encode_report, explain

CANCELLED = 143  # as a shell reports SIGTERM


class _Line(msgspec.Struct):
    id: int
    arguments: Raw = Raw()
    context: Raw = Raw()
    cancel: bool = False

    def stdin(self) -> bytes | Raw:
        return b'{"arguments":%b,"context":%b}' % (self.arguments, self.context) if self.context else self.arguments


class _Cancelled(BaseException):
    """Not an Exception, so that a function's own handlers let it through."""


class _Speaker:
    """The request on whose behalf code runs, and what it has written since its last newline."""

    def __init__(self, id: int) -> None:
        self.id, self.partial = id, ""


_speaker: ContextVar[_Speaker | None] = ContextVar("speaker", default=None)


class _TaggedStderr(io.TextIOWrapper):
    """Marks each line with its request, since several may be in flight."""

    def __init__(self) -> None:
        super().__init__(open(2, "wb", closefd=False), errors="backslashreplace", line_buffering=True)  # noqa: SIM115

    def write(self, text: str) -> int:
        if not (speaker := _speaker.get()):
            return super().write(text)
        *lines, speaker.partial = (speaker.partial + text).split("\n")
        for line in lines:
            tagged = {"id": speaker.id, "line": line[:8192].encode(errors="backslashreplace").decode()}
            self.buffer.write(msgspec.json.encode(tagged) + b"\n")
        self.buffer.flush()
        return len(text)


class _Server:
    def __init__(self, action: Action[Any, Any], answers: BinaryIO) -> None:
        self._action, self._answers = action, answers
        # The requests get a descriptor of their own, so that no child process can read them.
        self._requests = os.fdopen(os.dup(0), "rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        sys.stdout = sys.stderr = _TaggedStderr()

    def listen(self, on_line: Callable[[_Line | None], object]) -> None:
        def read() -> None:
            try:
                for line in self._requests:
                    on_line(decode(line))
            finally:
                on_line(None)

        decode = msgspec.json.Decoder(_Line).decode
        threading.Thread(target=read, daemon=True).start()

    def answer(self, id: int, status: int, report: bytes = b"null") -> None:
        if (speaker := _speaker.get()) and speaker.partial:
            print(file=sys.stderr)
        _speaker.set(None)
        self._answers.write(b'{"id":%d,"status":%d,"report":%b}\n' % (id, status, report.replace(b"\n", b" ")))
        self._answers.flush()


def _status(error: BaseException) -> int:
    if isinstance(error, _Cancelled | asyncio.CancelledError):
        return CANCELLED
    if not isinstance(error, SystemExit):
        return explain(error)
    if isinstance(error.code, int | None):
        return error.code or 0
    print(error.code, file=sys.stderr)
    return 1


class _AsyncServer(_Server):
    async def serve(self) -> None:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        tasks: dict[int, asyncio.Task[None]] = {}

        def take(line: _Line | None) -> None:
            if not line:
                ended.set()
            elif not line.cancel:
                tasks[line.id] = loop.create_task(self._run(line))
                tasks[line.id].add_done_callback(lambda _: tasks.pop(line.id))
            elif task := tasks.get(line.id):
                loop.call_soon(task.cancel)  # after its first step, so that it is there to answer

        self.listen(lambda line: loop.call_soon_threadsafe(take, line))
        await ended.wait()
        await asyncio.gather(*tasks.values())

    async def _run(self, line: _Line) -> None:
        _speaker.set(_Speaker(line.id))
        try:
            status, report = 0, encode_report(await self._action.invoke(line.stdin()))
        except BaseException as error:
            status, report = _status(error), b"null"
        self.answer(line.id, status, report)


class _SyncServer(_Server):
    """A request runs on the main thread whenever that is free, as it would in a process of its own."""

    def serve(self) -> None:
        self._main: SimpleQueue[_Line | None] = SimpleQueue()
        self._main_id: int | None = None
        self._threads: dict[int, int | None] = {}  # each request in flight, to its thread once it has begun
        self._cancelled: set[int] = set()
        self._lock = threading.Lock()
        signal.signal(signal.SIGUSR1, self._interrupt_main)
        self.listen(self._take)
        while line := self._main.get():
            self._run(line)

    def _take(self, line: _Line | None) -> None:
        if not line:
            return self._main.put(None)
        if line.cancel:
            return self._cancel(line.id)
        self._threads[line.id] = None
        if self._main_id is None:
            self._main_id = line.id
            return self._main.put(line)
        return threading.Thread(target=self._run, args=(line,), daemon=False).start()

    def _cancel(self, id: int) -> None:
        with self._lock:
            if id in self._threads:
                self._cancelled.add(id)
            if thread := self._threads.get(id):
                if id == self._main_id:
                    signal.pthread_kill(thread, signal.SIGUSR1)
                else:  # raised when the thread next runs Python code
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Cancelled))

    def _interrupt_main(self, *_: object) -> None:
        if self._main_id in self._cancelled and self._threads.get(self._main_id):
            raise _Cancelled

    def _run(self, line: _Line) -> None:
        id, status, report = line.id, CANCELLED, b"null"
        _speaker.set(_Speaker(id))
        try:
            try:
                self._threads[id] = threading.get_ident()
                if id not in self._cancelled:
                    status, report = 0, encode_report(self._action.invoke(line.stdin()))
            finally:
                with self._lock:
                    self._threads[id] = None  # from here on no cancel is raised
        except BaseException as error:
            status = status and _status(error)
        del self._threads[id]
        self._cancelled.discard(id)
        if id == self._main_id:
            self._main_id = None
        self.answer(id, status, report)


def serve(action: Action[Any, Any], answers: BinaryIO) -> None:
    if inspect.iscoroutinefunction(action.function):
        asyncio.run(_AsyncServer(action, answers).serve())
    else:
        _SyncServer(action, answers).serve()
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
