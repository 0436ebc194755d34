"""Decides whether an action may start, from a protocol and the evidence that a loop has gathered. No I/O."""

from loopq_worker.governor.decision import Decision, Reason
from loopq_worker.governor.evidence import Evidence
from loopq_worker.governor.protocol import Action, Obligation, Protocol

__all__ = ["Action", "Decision", "Evidence", "Obligation", "Protocol", "Reason"]
