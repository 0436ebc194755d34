"""One resident program as its worker sees it: three pipes, and the line protocol on them.

in:  {"id": 7, "arguments": {...}}        {"id": 7, "cancel": true}
out: {"id": 7, "status": 0, "report": {...}}
err: {"id": 7, "line": "text"}            any other line belongs to the one request in flight, if there is one
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from loopq_worker.launch.host import three_pipes
from loopq_worker.launch.output import LINE_LIMIT, STDOUT_KEPT, TAIL, Output

_CHUNK = 1 << 16
_LONGEST_ANSWER = 8 * STDOUT_KEPT
_LONGEST_LINE = 8 * LINE_LIMIT  # a tagged line, with its text escaped


class Answer(Struct, gc=False):
    id: int
    status: int
    report: Raw = Raw()


class _Tagged(Struct, gc=False):
    id: int
    line: str | None = None


class Request(Struct, gc=False):
    """`due` is when to cancel it; once it has been `told`, for a `cancel` or a `timeout`, when to kill its program."""

    resident: "Resident"
    lease: int
    started: float
    due: float
    told: str = ""
    output: Output | None = None


_read_answer = msgspec.json.Decoder(Answer).decode
_read_tagged = msgspec.json.Decoder(_Tagged).decode


class Resident:
    """`job` is its number in the launcher. `fault` says why it is being killed, once it is."""

    served = 0
    answered_at = 0.0
    retired_at = 0.0
    fault = ""
    stderr = b""

    def __init__(
        self,
        job: int,
        program: int,
        on_answers: "Callable[[Resident, list[Answer]], None]",
        on_lines: Callable[[int, list[bytes]], None] | None,
        on_fault: "Callable[[Resident, str], None]",
    ) -> None:
        self.job, self.program = job, program
        self.requests: dict[int, Request] = {}
        self._on_answers, self._on_lines, self._on_fault = on_answers, on_lines, on_fault
        self._loop = asyncio.get_running_loop()
        self._unsent, self._answers, self._line = bytearray(), bytearray(), b""
        self._congested = False
        stdin, self._stdin, self._stdout, stdout, self._stderr, stderr = three_pipes()
        self.theirs = stdin, stdout, stderr
        for end in self._stdin, self._stdout, self._stderr:
            os.set_blocking(end, False)
        self._loop.add_reader(self._stdout, self._read_stdout)
        self._loop.add_reader(self._stderr, self._read_stderr)

    def queue(self, line: bytes) -> None:
        self._unsent += line

    def flush(self) -> None:
        if self._stdin < 0 or not self._unsent:
            return
        try:
            del self._unsent[: os.write(self._stdin, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent.clear()  # its end will be reported
        if self._congested != bool(self._unsent):
            self._congested = not self._congested
            self._loop.add_writer(self._stdin, self.flush) if self._congested else self._loop.remove_writer(self._stdin)

    def close_stdin(self) -> None:
        if self._stdin >= 0:
            self._loop.remove_writer(self._stdin)
            os.close(self._stdin)
            self._stdin = -1

    def close(self) -> None:
        """Take what it wrote before it died. A stray child may still be writing, so the reads are counted."""
        for read in self._read_stderr, self._read_stdout:
            for _ in range(32):
                if not read():
                    break
        self.close_stdin()
        for end in self._stdout, self._stderr:
            self._loop.remove_reader(end)
            os.close(end)

    def _read(self, end: int) -> bytes:
        try:
            if not (data := os.read(end, _CHUNK)):
                self._loop.remove_reader(end)
        except BlockingIOError:
            return b""
        return data

    def _read_stdout(self) -> bool:
        if not (data := self._read(self._stdout)) or self.fault:
            return bool(data)
        self._answers += data
        if b"\n" not in data:
            if len(self._answers) > _LONGEST_ANSWER:
                self._on_fault(self, f"it printed a line of over {_LONGEST_ANSWER:,} bytes")
            return True
        *lines, rest = bytes(self._answers).split(b"\n")
        self._answers[:] = rest
        self._read_stderr()  # what a request wrote there comes before its end
        answers: dict[int, Answer] = {}
        problem = ""
        for line in filter(bytes.strip, lines):
            try:
                answer = _read_answer(line)
            except (ValueError, RecursionError) as error:
                problem = f'it printed a line that is not {{"id", "status", "report"}} ({str(error)[:100]})'
                break
            if answer.id not in self.requests or answer.id in answers:
                problem = f"it answered request {answer.id}, which it did not have"
                break
            answers[answer.id] = answer
        if problem:
            self._on_fault(self, problem)
        self._on_answers(self, list(answers.values()))
        return True

    def _read_stderr(self) -> bool:
        if not (data := self._read(self._stderr)):
            return False
        *lines, rest = (self._line + data).split(b"\n")
        self._line = rest[:_LONGEST_LINE]
        owned: dict[int, list[bytes]] = {}
        for line in lines:
            job, text = self._owner(line)
            if job is None:
                self.stderr = (self.stderr + text + b"\n")[-TAIL:]
            else:
                owned.setdefault(job, []).append(text)
        for job, texts in owned.items():
            request, written = self.requests[job], b"\n".join(texts) + b"\n"
            request.output = request.output or Output()
            request.output.add_stderr(written)
            if self._on_lines and (kept := request.output.lines(written)):
                self._on_lines(job, kept)
        return True

    def _owner(self, line: bytes) -> tuple[int | None, bytes]:
        if line.startswith(b"{"):
            with suppress(ValueError, RecursionError):
                tagged = _read_tagged(line)
                if tagged.id in self.requests:
                    return tagged.id, line if tagged.line is None else tagged.line.encode()
                if tagged.line is not None:
                    return None, tagged.line.encode()  # from a request that has ended: not for the next one
        return next(iter(self.requests)) if len(self.requests) == 1 else None, line
