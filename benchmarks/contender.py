"""What a queue must offer to be timed. A queue implements only what its measures call."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.processes import Process, running
from benchmarks.work import Payload

BATCH = 1000
WAIT_SECONDS = 30


class Contender:
    """`action` is `cat`, which spawns, or `echo`, which does not. A handle is whatever finds a job's result."""

    def __init__(self, url: str, folder: Path, action: str = "cat") -> None:
        self.url, self.folder, self.action = url, folder, action

    def worker_commands(self) -> list[list[str]]:
        raise NotImplementedError

    @contextmanager
    def workers(self) -> Iterator[list[Process]]:
        with ExitStack() as stack:
            yield [
                stack.enter_context(running(argv, self.folder / f"worker-{n}.log"))
                for n, argv in enumerate(self.worker_commands())
            ]

    def submit(self, payload: Payload) -> Any:
        raise NotImplementedError

    def submit_many(self, payloads: Sequence[Payload]) -> list[Any]:
        return [self.submit(payload) for payload in payloads]

    def queued(self) -> int:
        raise NotImplementedError

    def finished(self) -> int:
        """How many results are stored, at a cost that does not grow with them."""
        raise NotImplementedError

    def result(self, handle: Any) -> Any:
        raise NotImplementedError

    def wait(self, handle: Any) -> Any:
        raise NotImplementedError

    def round_trip(self, payload: Payload) -> tuple[float, Any]:
        """The seconds from submit to result, and the result."""
        start = time.perf_counter()
        result = self.wait(self.submit(payload))
        return time.perf_counter() - start, result


def batches(payloads: Sequence[Payload]) -> Iterator[Sequence[Payload]]:
    return (payloads[start : start + BATCH] for start in range(0, len(payloads), BATCH))
