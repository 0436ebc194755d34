"""What an operator does to stored work: resubmit, resume, revoke, migrate and purge."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from uuid import UUID

from msgspec import structs
from redis.exceptions import RedisError

from loopq import ids
from loopq.commands import Cause, Compact, SubagentResult, UserInput
from loopq.errors import InvalidRequestError, StoreError
from loopq.records import FAILED, UNFINISHED, Migration, Outcome
from loopq.requests import Request, Route, first_attempt, routed_request
from loopq.store import intake, queries
from loopq.store.client import Store
from loopq.store.flow import Flow, NotSent, Send
from loopq.store.queries import View

BATCH = 100
EVER_MS = 2**50


def resubmission(store: Store, view: View) -> Flow[Request]:
    """A new command with the content of an ended one. Its id derives from the old id, so asking twice runs it once."""
    old = queries.summary(view)
    if not old.done:
        raise InvalidRequestError(f"command {old.command_id} is still {old.status}; only an ended one is resubmitted")
    command = yield from queries.command(store, view)
    if not isinstance(command, UserInput | SubagentResult | Compact):
        raise InvalidRequestError(f"command {old.command_id} is a control command; only inputs are resubmitted")
    cause = structs.replace(command.cause or Cause(), command_id=old.command_id, turn_id=first_attempt(command))
    command = structs.replace(command, command_id=ids.resubmitted_id(old.command_id), cause=cause)
    if isinstance(command, UserInput) and command.delegate_delivery_phase:
        command = structs.replace(command, delegate_delivery_phase="intent")
    one_off = old.loop_id == old.command_id
    session_id = None if one_off and old.session_id == old.loop_id else old.session_id
    return routed_request(
        command, Route(session_id, None if one_off else old.loop_id, old.protocol, old.loop, old.session)
    )


def failure_filter(route: Route, statuses: Collection[str], action: str | None) -> Callable[[View], Outcome | None]:
    if unknown := [status for status in statuses if status not in FAILED]:
        raise InvalidRequestError(f"{unknown[0]!r} is not the status of a failure: those are {', '.join(FAILED)}")
    select = queries.matching(
        queries.summary, session=route.session_id, loop=route.loop_id, protocol=route.protocol, action=action
    )
    return lambda view: select(view) if not statuses or view["status"] in statuses else None


def failures(
    store: Store, route: Route, statuses: Collection[str], action: str | None, within: float | None
) -> Flow[None]:
    """Emit the inputs that ended badly and match, without their steps."""
    request = {"within": EVER_MS if within is None else _milliseconds(within, "within")}
    return queries.listing(store, "list_failures", request, route.session_id, failure_filter(route, statuses, action))


def _milliseconds(seconds: float, name: str) -> int:
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise InvalidRequestError(f"{name} is a number of seconds, at least 0")
    return int(min(seconds * 1000, EVER_MS))


def resume(store: Store, *, lost: bool, dry_run: bool) -> Flow[list[Outcome]]:
    """Lift every hold, or first end what it covers as `lost`. Gives those inputs as they stood."""
    covered = []
    for partition in (yield from store.open()):
        epoch, views = (yield from store.call(partition, "status"))["epoch"], dict[str, View]()

        def each(_: int, page: list[View]) -> Flow[None]:
            views.update((view["ref"], view) for view in page)  # noqa: B023 - a scan may give a key twice
            yield from ()

        yield from queries.pages(store, [partition], "list_held", {}, each)
        refs = sorted(views, key=lambda ref: views[ref]["seq"])
        covered += [queries.summary(views[ref]) for ref in refs]
        if dry_run:
            continue
        done = 0
        while lost and done < len(refs):
            done += yield from store.call(partition, "abandon", refs[done : done + BATCH])
        while (state := (yield from store.call(partition, "release", epoch, confirm=True))) != "done":
            if state == "changed":
                raise StoreError("the server changed again meanwhile; look at what is held, and resume again")
    return covered


def revoke(store: Store, session: UUID, capability: str) -> Flow[bool]:
    (partition,) = yield from queries.partitions(store, session)
    return bool(
        (yield from store.call(partition, "revoke", {"session": session, "capability": capability}, confirm=True))
    )


def _each_page_of_loops(
    store: Store, session: UUID | None, loop: UUID | None, each: Callable[[int, list[View]], Flow[None]]
) -> Flow[None]:
    among = yield from queries.partitions(store, session)
    yield from queries.pages(store, among, "list_loops", {"id": loop, "session": session}, each)


def migrate(store: Store, session: UUID | None, loop: UUID | None, old: str, new: str) -> Flow[Migration]:
    if old == new or ids.check_protocol(old).partition("@")[0] != ids.check_protocol(new).partition("@")[0]:
        raise InvalidRequestError(f"{old} and {new} are not two revisions of one protocol")
    total = Migration()

    def each(partition: int, views: list[View]) -> Flow[None]:
        if refs := [view["ref"] for view in views if view["protocol"] == old]:
            answer = yield from store.call(partition, "migrate", {"loops": refs, "from": old, "to": new}, confirm=True)
            if answer == "held":
                raise InvalidRequestError("some inputs are held: see `loopq resume`, then migrate again")
            total.moved, total.pending = total.moved + answer[0], total.pending + answer[1]

    yield from _each_page_of_loops(store, session, loop, each)
    return total


def purge_loops(store: Store, session: UUID | None, loop: UUID | None, idle_for: float) -> Flow[int]:
    """Delete one idle loop, a session's, or all. Gives how many were deleted."""
    deleted, idle_ms = 0, _milliseconds(idle_for, "idle_for")

    def each(partition: int, views: list[View]) -> Flow[None]:
        nonlocal deleted
        refs = [view["ref"] for view in views if not view["backlog"]]
        while refs:
            done, count = yield from store.call(partition, "purge", {"loops": refs, "idle_ms": idle_ms})
            refs, deleted = refs[done:], deleted + count

    yield from _each_page_of_loops(store, session, loop, each)
    if session and not loop:
        yield from store.call(store.partition_of(session), "purge", {"loops": [], "session": session})
    return deleted


def purge_namespace(store: Store) -> Flow[int]:
    """Delete every key of a namespace that has no unfinished work and no worker. Gives how many were deleted."""
    status = yield from queries.status(store)
    if unfinished := sum(getattr(status, state) for state in UNFINISHED):
        raise InvalidRequestError(f"{unfinished:,} inputs are unfinished; let them end, or cancel them, first")
    if unread := (yield from intake.backlog(store)):
        raise InvalidRequestError(f"{unread:,} entries of the intake stream are unread; let a worker take them first")
    if status.workers:
        raise InvalidRequestError("workers are running in this namespace; stop them first")
    deleted = 0
    for partition, prefix in enumerate(store.prefixes):
        cursor = b"0"
        while True:
            scan = ("SCAN", cursor, "MATCH", prefix + "*", "COUNT", 1000)
            cursor, found = yield from store.command(partition, *scan)
            if found:
                deleted += yield from store.command(partition, "UNLINK", *found)
            if cursor == b"0":
                break
    return deleted


def stop_server(store: Store) -> Flow[None]:
    """Shut the embedded server down. It hangs up instead of answering."""
    with suppress(NotSent, RedisError):
        yield Send(store.endpoint.seeds[0], ("SHUTDOWN",), store.endpoint.timeout)
