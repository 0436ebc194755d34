# mypy: disable-error-code="import-not-found"
"""BullMQ's Python package, as a producer only."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uvloop
from bullmq import Queue

from benchmarks.contender import Contender, batches
from benchmarks.work import Payload


class BullMQ(Contender):
    def __init__(self, url: str, folder: Path) -> None:
        super().__init__(url, folder)
        self.run = uvloop.new_event_loop().run_until_complete
        self.queue = Queue("bench", {"connection": url})

    def submit_many(self, payloads: Sequence[Payload]) -> list[Any]:
        jobs = []
        for batch in batches(payloads):
            jobs += self.run(self.queue.addBulk([{"name": self.action, "data": payload} for payload in batch]))
        return jobs

    def queued(self) -> int:
        return int(self.run(self.queue.getJobCountByTypes("waiting")))
