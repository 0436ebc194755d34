# mypy: disable-error-code="import-not-found"
"""Celery: 4 solo workers."""

import sys
from collections.abc import Sequence
from typing import Any

import celery

from benchmarks import work
from benchmarks.contender import Contender
from benchmarks.peers import url

app = celery.Celery("bench", broker=url(), backend=url(1))  # A database of their own, so that DBSIZE counts results.
TASKS = {function.__name__: app.task(function) for function in (work.cat, work.echo)}


class Celery(Contender):
    def worker_commands(self) -> list[list[str]]:
        worker = [sys.executable, "-m", "celery", "--quiet", "--app", f"{__name__}:app", "worker", "--pool", "solo"]
        quiet = ["--loglevel", "WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]
        return [[*worker, *quiet, "--hostname", f"worker-{n}"] for n in range(4)]

    def submit_many(self, payloads: Sequence[work.Payload]) -> list[Any]:
        handles = [TASKS[self.action].delay(payload) for payload in payloads]
        app.backend.result_consumer.stop()  # Or the server would send each result here too, in the timed part.
        return handles

    def finished(self) -> int:
        return int(app.backend.client.dbsize())

    def result(self, handle: Any) -> Any:
        return app.backend.get_task_meta(handle.id)["result"]
