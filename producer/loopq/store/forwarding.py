"""Reading outcomes from a partition's events, and enqueueing them as RQ jobs.

The reader's position is kept in the partition. A mark on RQ's server moves in one step with each enqueue, so an event
that is read again makes no second job, even after the first has run and expired.
"""

from typing import Any

from rq import Queue

from loopq.store.client import Store
from loopq.store.flow import Flow
from loopq.store.rq import RqServer

PAGE = 200


def hold(store: Store, partition: int, name: str, **terms: Any) -> Flow[tuple[int, str, str]]:
    """Gives the milliseconds for which another worker has this duty, its position, and the newest event's id."""
    return store.call(partition, "forward_hold", {"name": name, **terms})


def read(store: Store, partition: int, after: str, seconds: float) -> Flow[list[tuple[str, dict[str, str]]]]:
    wait = ("BLOCK", int(seconds * 1000)) if seconds else ()
    command = ("XREAD", "COUNT", PAGE, *wait, "STREAMS", store.prefixes[partition] + "events", after)
    reply = yield from store.command(partition, *command, block=seconds)
    return [
        (id.decode(), dict(zip(map(bytes.decode, words[::2]), map(bytes.decode, words[1::2]), strict=True)))
        for id, words in (reply[0][1] if reply else ())
    ]


def push(server: RqServer, queue: Queue, mark: str, jobs: list[tuple[str, str, list[str]]]) -> Flow[None]:
    """Each job is its event's id, its own, and its fields."""
    yield from server.run("forward_push", queue, {"mark": mark, "jobs": jobs}, confirm=True, grows=True)
