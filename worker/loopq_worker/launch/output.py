"""What is kept of a program's outputs, in bounded memory."""

STDOUT_KEPT = 1 << 20
STDOUT_LIMIT = 256 << 20
TAIL = 4096
LINE_LIMIT = 8192
LINES_LIMIT = 1 << 20
LINES_CUT = b"[loopq: more than 1 MiB of stderr; later lines are not shown]"


class Output:
    # Class-level defaults, so that a job that prints little costs little.
    size = 0
    stderr = b""
    _partial = b""
    _line_budget = LINES_LIMIT

    def __init__(self) -> None:
        self.stdout = bytearray()

    def add_stdout(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > STDOUT_KEPT:
            self.stdout = (self.stdout[-TAIL:] + data[-TAIL:])[-TAIL:]
        else:
            self.stdout += data

    def add_stderr(self, data: bytes) -> None:
        self.stderr = (self.stderr + data[-TAIL:])[-TAIL:]

    def lines(self, data: bytes) -> list[bytes]:
        """The lines of stderr that `data` completes."""
        if self._line_budget < 0:
            return []
        *whole, partial = (self._partial + data).split(b"\n")
        self._partial = partial[:LINE_LIMIT]
        lines: list[bytes] = []
        for line in whole:
            line = line[:LINE_LIMIT]
            self._line_budget -= len(line) + 1
            if self._line_budget < 0:
                return [*lines, LINES_CUT]
            lines.append(line)
        return lines

    def last_lines(self) -> list[bytes]:
        """The line that stderr left without a newline, if any."""
        return self.lines(b"\n") if self._partial else []
