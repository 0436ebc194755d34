"""A worker process's slots: the turns that it holds, and their programs."""

from itertools import count
from typing import TYPE_CHECKING

from msgspec import Struct

from loopq.store.exchange import Advance, Exchanged, Lines, Offer
from loopq_worker.config import Config
from loopq_worker.launch import Ended, Launcher, clock
from loopq_worker.runtime.logs import log
from loopq_worker.runtime.programs import programs_of
from loopq_worker.turns.turn import Turn

if TYPE_CHECKING:
    from loopq_worker.runtime.lease import Lease

LINES_BYTES = 16 << 10


class Held(Struct, gc=False):
    """A turn in a slot. `job` is its running program, and `limit` the limited action that it counts against."""

    turn: Turn
    lease: "Lease"
    job: int = 0
    limit: tuple[str, str] | None = None


class Slots:
    """Leases take turns at the free slots, one at a time and in the order that they found work, so that no partition
    starves another."""

    def __init__(self, config: Config, concurrency: int, verbose: bool) -> None:
        programs = programs_of(config)
        self.launcher = Launcher(list(programs.values()), self._on_ended, self._on_lines)
        self._numbers = {key: number for number, key in enumerate(programs)}
        self._services = {service.name: service for service in config.services}
        self._free, self._verbose = concurrency, verbose
        self._jobs: dict[int, Held] = {}
        self._job_numbers = count(1)
        self._asking: Lease | None = None
        self._hungry: dict[Lease, None] = {}
        self._limited: dict[Lease, None] = {}
        self._offers = {
            service.name: Offer(
                service.name,
                {
                    name: True
                    for name, action in service.protocol.actions.items()
                    if not service.granted.issuperset(action.capabilities)
                },
                {name: action.max_concurrent for name, action in service.actions.items() if action.max_concurrent},
            )
            for service in config.services
        }
        self._rotation = list(self._offers.values())
        self._stop: str | None = None

    def offers(self) -> list[Offer]:
        return self._rotation

    def reserve(self, lease: "Lease") -> int:
        """How many new turns this lease may ask for."""
        if self._asking or self._free <= 0 or next(iter(self._hungry), lease) is not lease:
            return 0
        self._asking = lease
        self._hungry.pop(lease, None)
        self._rotation.append(self._rotation.pop(0))
        return self._free

    def settle(self, lease: "Lease", more: bool, limited: bool) -> None:
        """Note what a lease's partition has left, and offer the free slots to the next in line."""
        if self._asking is lease:
            self._asking = None
        for line, wanted in (self._hungry, more), (self._limited, limited):
            if wanted:
                line[lease] = None
            else:
                line.pop(lease, None)
        self._wake_next()

    def take(self, lease: "Lease", sent: list[Advance], answer: Exchanged, payloads: list[bytes]) -> None:
        """Act on an exchange's answer."""
        stops, starts = dict(zip(answer.stops[::2], answer.stops[1::2], strict=True)), dict(answer.starts)
        for ref, reason in stops.items():
            if held := lease.turns.get(ref):
                self._stop_turn(held, reason)
        for move in sent:
            if move.start:
                held = lease.turns[move.ref]
                if move.ref in starts:
                    held.turn.approver = starts[move.ref] or None  # type: ignore[assignment]
                    self._spawn(held)
                else:
                    self._release(held)
        now = clock() + lease.clock_offset
        for claim, payload in zip(answer.claims, payloads, strict=True):
            held = lease.turns[claim.ref] = Held(Turn(claim, self._services[claim.protocol]), lease)
            held.turn.stop = stops.get(claim.ref) or self._stop
            self._free -= 1
            self._apply(held, held.turn.begin(payload, now), claim.marked)

    def stop_all(self, leases: "list[Lease]") -> None:
        self._stop = "worker_shutdown"
        for lease in leases:
            for held in lease.turns.values():
                self._stop_turn(held, self._stop)

    def abandon(self, lease: "Lease") -> None:
        """Kill the programs of a lease that is gone. Its `turns` is empty once they are dead."""
        self.launcher.revoke(lease.number)
        self.settle(lease, more=False, limited=False)
        for held in list(lease.turns.values()):
            held.turn.stop = held.turn.stop or "worker_shutdown"
            if not held.job:
                self._release(held)

    def _wake_next(self) -> None:
        if self._hungry and self._free > 0 and not self._asking:
            next(iter(self._hungry)).wake()

    def _stop_turn(self, held: Held, reason: str) -> None:
        if not held.turn.stop:
            held.turn.stop = reason
            if held.job:
                self.launcher.cancel(held.job)

    def _apply(self, held: Held, move: Advance, marked: bool = False) -> None:
        turn = held.turn
        if turn.action and not self._make_room(held):
            move = turn.hand_back(move)
        if move.start and marked and not move.gate:
            return self._spawn(held)
        held.lease.advances.append(move)
        held.lease.wake()
        if not move.start:
            self._release(held)
        if move.ending and (self._verbose or move.ending.status not in ("performed", "applied")):
            claim, ending = turn.claim, move.ending
            log.info(
                "outcome",
                command_id=claim.ref[:36],
                loop_id=claim.loop[:36],
                loop=claim.name or None,
                protocol=claim.protocol,
                action=move.steps[-1].action if move.steps else None,
                status=ending.status,
                reason=ending.reason,
            )
        return None

    def _make_room(self, held: Held) -> bool:
        """There may be none: a later step can be a limited action, and a resent exchange can bring too many turns."""
        action = held.turn.action
        assert action
        if self._free < 0:
            return False
        if action.max_concurrent:
            room = self._offers[held.turn.service.name].room
            if room[action.name] <= 0:
                return False
            room[action.name] -= 1
            held.limit = held.turn.service.name, action.name
        return True

    def _leave_room(self, held: Held) -> None:
        if held.limit:
            self._offers[held.limit[0]].room[held.limit[1]] += 1
            held.limit = None
            self._hungry |= {lease: None for lease in self._limited if lease is not held.lease}

    def _release(self, held: Held) -> None:
        del held.lease.turns[held.turn.claim.ref]
        self._leave_room(held)
        self._free += 1

    def _spawn(self, held: Held) -> None:
        turn = held.turn
        if turn.stop:
            return self._apply(held, turn.halt())
        assert turn.action
        held.job = next(self._job_numbers)
        self._jobs[held.job] = held
        self.launcher.run(held.job, self._numbers[turn.service.name, turn.action.name], held.lease.number, turn.stdin())
        return None

    def _on_ended(self, batch: list[Ended]) -> None:
        now = clock()
        for ended in batch:
            held = self._jobs.pop(ended.job)
            held.job, turn = 0, held.turn
            self._leave_room(held)
            assert turn.action
            if ended.how == "lapsed":
                self._apply(held, turn.hand_back())
                continue
            confinement = self.launcher.confinement(self._numbers[turn.service.name, turn.action.name])
            self._apply(held, turn.step_ended(ended, confinement, now + held.lease.clock_offset))
        self._wake_next()

    def _on_lines(self, job: int, lines: list[bytes]) -> None:
        held = self._jobs[job]
        turn, claim = held.turn, held.turn.claim
        assert turn.action
        start = size = 0
        for end, line in enumerate(lines, 1):
            size += len(line) + 1
            if size >= LINES_BYTES or end == len(lines):
                text = b"\n".join(lines[start:end]).decode(errors="replace")
                held.lease.output.append(
                    Lines(claim.ref, claim.loop, str(claim.name or ""), turn.action.name, turn.cursor, text)
                )
                start, size = end, 0
        held.lease.wake()
