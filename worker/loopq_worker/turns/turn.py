"""One input's turn: which step is next, whether it may start, and what its end leads to."""

from typing import Any
from uuid import UUID, uuid4

import msgspec

from loopq import ids
from loopq.commands import Compact, SubagentResult, ToolUseBlock, UserInput, unmarshal_command
from loopq.errors import LoopqError
from loopq.records import Step
from loopq.requests import first_attempt
from loopq.store.exchange import Advance, Claim, Ending, GateRequest
from loopq_worker import sandbox
from loopq_worker.config import BoundAction, Service
from loopq_worker.config.nodes import suggest
from loopq_worker.governor import Evidence
from loopq_worker.governor.decision import ADMISSIBLE
from loopq_worker.governor.wording import quote
from loopq_worker.launch.records import Ended
from loopq_worker.turns import steps

_NO_EVIDENCE = Evidence.load("")


class Turn:
    """Each method that moves the turn gives an `Advance` to store. While the last one asks for a start, `action` is
    what will run once the store has the start mark. `now` is in seconds on the store's clock."""

    action: BoundAction | None = None
    stop: str | None = None
    """Why it must stop, once it must."""
    approver: str | None = None

    def __init__(self, claim: Claim, service: Service, governed: bool = True) -> None:
        self.claim, self.service, self.cursor, self._governed = claim, service, claim.cursor, governed
        self._evidence = Evidence.load(claim.evidence) if claim.evidence else _NO_EVIDENCE
        self._conclusions = claim.conclusions

    def begin(self, payload: bytes, now: float) -> Advance:
        """Whatever reached the stream is validated again, since not everything comes through a producer."""
        move = self._move()
        try:
            command = unmarshal_command(payload)
        except LoopqError as error:
            return self._end(move, "rejected", "invalid_command", f"{type(error).__name__}: {error}"[:1000])
        assert command.command_id
        if command.command_id.hex != self.claim.ref[:36].replace("-", ""):
            return self._end(move, "rejected", "invalid_command", "it was written to the stream without admission")
        self._command = command
        if isinstance(command, UserInput):
            self._calls = [block for block in command.blocks if isinstance(block, ToolUseBlock)]
            if self._calls:
                return self._plan(move, now)
            return self._end(
                move, "rejected", "no_driver", f"it names no action, and {self.service.name} has no driver"
            )
        if isinstance(command, SubagentResult):
            return self._end(move, "applied")
        if isinstance(command, Compact):
            return self._end(move, "ignored", "no_driver", f"{self.service.name} has no driver")
        return self._end(move, "rejected", "invalid_command", f"{type(command).__name__} is not an input")

    def stdin(self) -> bytes:
        assert self.action
        arguments = self._arguments()
        if not self.action.context:
            return arguments
        return b'{"arguments":%b,"context":%b}' % (arguments, msgspec.json.encode(self._context()))

    def step_ended(self, ended: Ended, confinement: str, now: float) -> Advance:
        action, move = self.action, self._move()
        assert action
        step = Step(action.name, "performed", confinement=confinement, opt_in=self.service.opt_in)
        step.decided_by, self.approver = self.approver, None
        reported = steps.judge(step, ended, action.argv[0], self.stop)
        if step.status != "performed":
            if step.status == "refused" and not step.opt_in and (hint := sandbox.hint(step.stderr)):
                step.message += f"\n{hint}"
            return self._fail(move, step)
        if reported:
            self._record(move, step, reported, now)
        move.steps.append(steps.stored(step))
        self.cursor += 1
        return self._end(move, "performed") if self.cursor == len(self._calls) else self._plan(move, now)

    def hand_back(self, move: Advance | None = None) -> Advance:
        """Give the turn up before `action` starts, for any worker to go on with."""
        assert self.action
        move = move or self._move()
        move.cursor, move.action, move.start, move.gate = self.cursor, self.action.name, False, None
        self.action = None
        return move

    def halt(self, move: Advance | None = None) -> Advance:
        """End a turn that must stop before its next step."""
        assert self.stop
        step = Step(self._calls[self.cursor].name[:256], "cancelled", self.stop, steps.STOPPED_BY[self.stop])
        return self._fail(move or self._move(), step)

    def _move(self) -> Advance:
        return Advance(self.claim.loop, self.claim.ref, [])

    def _arguments(self) -> bytes:
        return bytes(self._calls[self.cursor].input)

    def _end(self, move: Advance, status: str, reason: str | None = None, message: str | None = None) -> Advance:
        self.action, move.ending = None, Ending(status, reason, message)
        return move

    def _fail(self, move: Advance, step: Step) -> Advance:
        move.steps.append(steps.stored(step))
        return self._end(move, step.status, step.reason, step.message)

    def _plan(self, move: Advance, now: float) -> Advance:
        if self.stop:
            return self.halt(move)
        service, name = self.service, self._calls[self.cursor].name
        action = service.actions.get(name)
        if not action:
            message = f"{service.name} has no action {quote(name)}{suggest(name[:256], service.actions)}"
            return self._fail(move, Step(name[:256], "rejected", "unknown_action", message))
        if action.schema and (problem := action.check_arguments(self._arguments())):
            return self._fail(move, Step(name, "rejected", "invalid_arguments", problem))
        decision = ADMISSIBLE
        if self._governed:
            decision = service.protocol.decide(name, self._evidence, now, service.granted, service.denied)
        if decision.status == "blocked":
            step = Step(name, "rejected", "denied" if decision.denied else "blocked", decision.explain())
            step.decided_by = "operator" if decision.denied else None
            return self._fail(move, step)
        if decision.needs:
            timeout = int(service.gate_timeout * 1000) if service.gate_timeout else None
            move.gate = GateRequest(str(uuid4()), decision.needs, self._arguments().decode(), timeout)
        self.action, move.cursor, move.action, move.start = action, self.cursor, name, True
        return move

    def _record(self, move: Advance, step: Step, reported: list[tuple[str, str]], now: float) -> None:
        protocol = self.service.protocol
        declared = protocol.actions[step.action].may_produce
        undeclared = dict.fromkeys(kind[:256] for kind, _ in reported if kind not in declared)
        step.undeclared_evidence = list(undeclared)[: steps.UNDECLARED_SHOWN]
        self._evidence = protocol.record(self._evidence, [item for item in reported if item[0] in declared], now)
        conclusions = protocol.conclusions(self._evidence, now)
        move.evidence, move.conclusions = self._evidence.dump(), conclusions
        move.reached = [name for name in conclusions if name not in self._conclusions]
        self._conclusions = conclusions

    def _context(self) -> dict[str, Any]:
        claim, command_id = self.claim, self._command.command_id
        session_id = UUID(claim.loop[-36:])
        # A one-off command is its own session, and so is each resubmission of it.
        scope = "" if session_id == command_id else session_id
        return {
            "protocol": claim.protocol,
            "session": claim.session_name or None,
            "session_id": session_id,
            "loop": claim.name or None,
            "loop_id": claim.loop[:36],
            "command_id": command_id,
            "step": self.cursor,
            "approver": self.approver,
            "idempotency_key": ids.derive(first_attempt(self._command), f"step:{scope}:{self.cursor}"),
        }
