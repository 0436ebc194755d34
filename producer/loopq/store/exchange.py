"""What a worker says to the store, and hears back. The messages are those of join.lua and exchange.lua."""

from typing import Any

import msgspec
from msgspec import Struct

from loopq.store import scripts
from loopq.store.client import Store, pack, unpack
from loopq.store.flow import Flow
from loopq.store.waiting import pop


class Join(Struct, omit_defaults=True):
    worker: str
    lease: int
    digests: dict[str, str]
    about: str
    keep_ids: int | None = None
    keep_results: int | None = None
    max_events: int | None = None


class Joined(Struct):
    conflict: tuple[str, str] | None = None
    now: int = 0
    epoch: str = ""
    changes: int = 0


class Offer(Struct, gc=False):
    """A protocol that the worker serves: the actions that may meet a gate, and the room left for limited ones."""

    protocol: str
    gated: dict[str, bool]
    room: dict[str, int]


class EndedStep(Struct, gc=False):
    action: str
    status: str
    reason: str | None
    effect: bool
    record: str


class Ending(Struct, gc=False, omit_defaults=True):
    status: str
    reason: str | None = None
    message: str | None = None


class GateRequest(Struct, gc=False, omit_defaults=True):
    """Opened unless an approval or the session's grants cover `needs`."""

    id: str
    needs: tuple[str, ...]
    arguments: str
    timeout: int | None = None


class Advance(Struct, gc=False, omit_defaults=True):
    """One turn's move. With neither `ending` nor `start`, the turn goes back to the queue at `cursor`."""

    loop: str
    ref: str
    steps: list[EndedStep]
    evidence: str | None = None
    conclusions: tuple[str, ...] | None = None
    reached: list[str] | None = None
    ending: Ending | None = None
    cursor: int | None = None
    action: str | None = None
    start: bool = False
    gate: GateRequest | None = None

    def size(self) -> int:
        return sum([len(step.record) for step in self.steps]) + (len(self.gate.arguments) if self.gate else 0)


class Lines(Struct, array_like=True, gc=False):
    """Live output: `text` is lines joined by newlines."""

    ref: str
    loop: str
    name: str
    action: str
    step: int
    text: str

    def size(self) -> int:
        return len(self.text)


class Exchange(Struct, gc=False):
    worker: str
    seq: int
    epoch: str
    seen: int
    renew: bool
    want: int
    offers: list[Offer]
    advances: list[Advance]
    output: list[Lines]


class Claim(Struct, array_like=True, gc=False):
    """A turn that the worker now holds. With `marked`, the step at `cursor` has its start mark."""

    ref: str
    loop: str
    protocol: str
    name: str | bool
    session_name: str | bool
    cursor: int
    marked: bool
    evidence: str
    conclusions: tuple[str, ...]


class Exchanged(Struct, gc=False):
    fenced: str | None = None
    now: int = 0
    epoch: str = ""
    changes: int = 0
    claims: list[Claim] = []
    starts: list[tuple[str, str | bool]] = []
    stops: list[str] = []
    more: bool = False
    limited: bool = False
    chores: bool = False
    faults: list[str] = []


_decode = msgspec.msgpack.Decoder(Exchanged).decode


def _once(store: Store, partition: int, script: str, request: Any, confirm: bool = False) -> Flow[list[Any]]:
    """A worker has its own patience, so these operations make one attempt each."""
    return store.script(partition, scripts.load(script), pack(request), confirm)


def join(store: Store, partition: int, request: Join) -> Flow[Joined]:
    return msgspec.msgpack.decode((yield from _once(store, partition, "join", request, True))[2], type=Joined)


def exchange(store: Store, partition: int, request: Exchange) -> Flow[tuple[Exchanged, list[bytes]]]:
    """Gives the answer, and each claim's bytes."""
    reply = yield from _once(store, partition, "exchange", request, True)
    return _decode(reply[2]), reply[3:]


def bell(store: Store, partition: int, worker: str, seconds: float) -> Flow[Any]:
    return pop(store, partition, "bell:" + worker, seconds)


def chores(store: Store, partition: int) -> Flow[bool]:
    """Gives whether there is more to do."""
    return bool(unpack((yield from _once(store, partition, "chores", None))[2]))


def retire(store: Store, partition: int, id_start: str) -> Flow[bool]:
    """Gives whether there is more to do."""
    return bool(unpack((yield from _once(store, partition, "retire", id_start))[2]))
