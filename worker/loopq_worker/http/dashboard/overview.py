"""The overview: counts, waits, and whatever needs a person."""

from typing import Any
from uuid import UUID

from loopq.store import insights, queries
from loopq.store.client import Store
from loopq.store.flow import Flow
from loopq_worker.http.dashboard.display import brief

SHOWN = 5
LOST_KEPT = 20


class LostInputs:
    """The latest lost inputs. They may lie among a million other failures, so the search goes a stretch further at
    each refresh, and begins again only when the store's count of them changes."""

    def __init__(self) -> None:
        self._total, self.searching = 0, False
        self._cursor: str | None = None
        self._found: dict[tuple[UUID, UUID], insights.Row] = {}

    def refresh(self, store: Store, total: int) -> Flow[list[insights.Row]]:
        """Those that are still kept and were not resubmitted, newest first."""
        if total != self._total:
            self._total, self.searching, self._cursor, self._found = total, total > 0, None, {}
        if self.searching:
            page = yield from insights.recent(store, "lost", None, self._cursor, LOST_KEPT, scripts=4)
            self._found |= {(each.session_id, each.command_id): brief(each) for each in page.items}
            self._cursor = page.next
            self.searching = bool(page.next) and len(self._found) < min(total, LOST_KEPT)
        pending = []
        for key, lost in list(self._found.items())[:LOST_KEPT]:
            if (yield from insights.is_settled(store, lost)):
                del self._found[key]
                self.searching = bool(self._cursor)
            else:
                pending.append(lost)
        return pending


def overview(store: Store, lost: LostInputs) -> Flow[dict[str, Any]]:
    status = yield from queries.status(store)
    protocols = list(status.protocols)
    gates = (yield from insights.active(store, "waiting", protocols, None, SHOWN)).items if status.gates else []
    failures = yield from insights.recent(store, "failed", None, None, SHOWN, scripts=1)
    return {
        "namespace": store.namespace,
        "now": (yield from insights.clock(store)),
        "status": status,
        "oldest": (yield from insights.oldest_waits(store, [p for p in protocols if status.protocols[p].queued])),
        "gates": sorted(gates, key=lambda gate: gate.since or gate.command.admitted_at)[:SHOWN],
        "lost": (yield from lost.refresh(store, status.outcomes.get("lost", 0))),
        "seeking_lost": lost.searching,
        "failures": [brief(each) for each in failures.items[:SHOWN]],
    }
