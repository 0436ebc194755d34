"""What the library reads back: outcomes, loops, gates, events and counts. All encode as JSON with msgspec."""

from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec import Struct

UNFINISHED = ("queued", "running", "waiting", "held")


class Step(Struct, omit_defaults=True):
    """One action within a turn. `status` is an outcome's, or `skipped`."""

    action: str
    status: str
    reason: str | None = None
    message: str = ""
    effect_possible: bool = False
    report: Any = None
    exit_code: int | None = None
    signal: int | None = None
    stdout: str = ""
    stderr: str = ""
    seconds: float | None = None
    confinement: str | None = None
    opt_in: str | None = None
    decided_by: str | None = None
    undeclared_evidence: list[str] = []


class Outcome(Struct, kw_only=True):
    """A command's final record; or, while `done` is false, where it stands.

    After `keep_results`, `expired` is true: the status and reason remain, and the message, steps and report are gone.
    """

    command_id: UUID
    status: str
    reason: str | None
    message: str
    report: Any = None
    effect_possible: bool
    confinement: str | None = None
    opt_in: str | None = None
    type: str
    action: str | None
    protocol: str | None
    loop: str | None
    loop_id: UUID | None
    session: str | None
    session_id: UUID
    steps: list[Step] = []
    gate_id: UUID | None
    touched: list[UUID]
    touched_count: int
    by: str | None
    sequence: int
    admitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    expired: bool

    @property
    def done(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def ok(self) -> bool:
        return self.status in ("performed", "applied")


class LoopInfo(Struct, kw_only=True):
    """A loop as it stands. `state` is `idle`, `queued`, `running`, `waiting` or `held`."""

    loop: str | None
    loop_id: UUID
    session: str | None
    session_id: UUID
    protocol: str
    state: str
    closed: bool
    backlog: int
    current: UUID | None
    gate_id: UUID | None
    conclusions: list[str]
    active_at: datetime


class Gate(Struct, kw_only=True):
    """A parked turn. `arguments_json` is exactly what the action will read."""

    gate_id: UUID
    action: str
    arguments_json: str
    capabilities: list[str]
    step: int
    command_id: UUID
    protocol: str
    loop: str | None
    loop_id: UUID
    session: str | None
    session_id: UUID
    opened_at: datetime
    expires_at: datetime | None

    @property
    def arguments(self) -> Any:
        from loopq.commands import parse_json

        return parse_json(self.arguments_json)


class Grant(Struct, kw_only=True):
    """A capability that "approve always" gave to a session."""

    capability: str
    session: str | None
    session_id: UUID
    by: str


class Event(Struct, kw_only=True, omit_defaults=True):
    """One change of state. Pass `cursor` as `after` to go on from here.

    `type` is `admitted`, `started`, `step_ended`, `gate_opened`, `gate_resolved`, `concluded` or `outcome`.
    """

    cursor: str
    type: str
    at: datetime
    command_id: UUID
    session_id: UUID
    loop_id: UUID | None = None
    loop: str | None = None
    protocol: str | None = None
    action: str | None = None
    status: str | None = None
    reason: str | None = None
    gate_id: UUID | None = None
    capabilities: list[str] = []
    by: str | None = None
    conclusion: str | None = None


class LogLine(Struct, kw_only=True):
    """A line that an action wrote to stderr. `data` is the line parsed, if it is a JSON object: a progress event."""

    cursor: str
    at: datetime
    text: str
    data: dict[str, Any] | None
    command_id: UUID
    step: int
    action: str
    loop: str | None
    loop_id: UUID
    session_id: UUID


class Counts(Struct, kw_only=True):
    """Inputs by state. `finished` counts every input that ever ended, and `outcomes` splits it by status."""

    queued: int = 0
    running: int = 0
    waiting: int = 0
    held: int = 0
    finished: int = 0
    outcomes: dict[str, int] = {}


class ProtocolStatus(Counts, kw_only=True):
    """With no `workers`, this protocol's inputs wait."""

    workers: int = 0


class WorkerInfo(Struct, kw_only=True):
    """One worker process: the partitions in which it has a lease, and the longest since it renewed one."""

    name: str
    host: str
    pid: int
    supervisor_pid: int
    slots: int
    protocols: list[str]
    running: int = 0
    partitions: int = 0
    silent_seconds: float = 0.0


class Status(Counts, kw_only=True):
    """The namespace as it stands. `hold` says why inputs are held: `awaiting_workers`, `forgotten` or `unproven`."""

    protocols: dict[str, ProtocolStatus] = {}
    workers: list[WorkerInfo] = []
    unserved: list[str] = []
    hold: str | None = None
    partitions: int = 1
