# mypy: disable-error-code="import-not-found"
"""Huey: 2 consumers of 4 threads."""

import os
import sys
from pathlib import Path
from typing import Any

from huey import RedisHuey

from benchmarks import work
from benchmarks.contender import WAIT_SECONDS, Contender
from benchmarks.peers import url

NOTIFY_VARIABLE = "BENCHMARK_HUEY_NOTIFY"

huey = RedisHuey("bench", url=url(), notify_result=NOTIFY_VARIABLE in os.environ)
TASKS = {function.__name__: huey.task()(function) for function in (work.cat, work.echo)}


class Huey(Contender):
    """With `notify`, a waiter is woken and does not poll. That costs each result more, so a drain goes without."""

    def __init__(self, url: str, folder: Path, action: str = "cat", notify: bool = False) -> None:
        super().__init__(url, folder, action)
        if notify:
            os.environ[NOTIFY_VARIABLE] = "1"
            huey.storage.notify_result = True

    def worker_commands(self) -> list[list[str]]:
        consumer = [sys.executable, "-m", "huey.bin.huey_consumer", f"{__name__}.huey"]
        return [[*consumer, "--workers", "4", "--worker-type", "thread", "--quiet", "--no-periodic"]] * 2

    def submit(self, payload: work.Payload) -> Any:
        return TASKS[self.action](payload)

    def queued(self) -> int:
        return int(huey.pending_count())

    def finished(self) -> int:
        return int(huey.result_count())

    def result(self, handle: Any) -> Any:
        return handle.get(preserve=True)

    def wait(self, handle: Any) -> Any:
        return handle.get(blocking=True, timeout=WAIT_SECONDS, preserve=True)
