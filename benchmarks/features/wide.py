"""Shapes of work against interfaces, each at a size and at ten times that size.

A shape prepares a rig for one size, and yields its cases: a title, what to do with an interface, the result that must
come, and how many timings to take the median of. A case is timed before the shape goes on.
"""

from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count

from benchmarks.features.interfaces import CommandLine, Http, Library
from benchmarks.features.rig import SMALL, Rig, median_ms
from tests.support.http import Served
from tests.support.proxy import Proxy
from tests.support.servers import Cluster, Server
from tests.support.waiting import until

ROLES = ["user", "assistant", "tool", "assistant"]


def bulk(rig, size):
    runs = count()

    def submit(loops, way):
        run = next(runs)  # new loops each time, as making them is part of the work
        return way.submit_many([f"{run}-{n % loops}" if loops else None for n in range(size)])

    for title, loops in ("to 1 loop", 1), ("to 200 loops", 200), ("to a loop each", size), ("as one-offs", 0):
        yield f"submit N jobs {title}", partial(submit, loops), size, 1
    assert rig.producer.status().queued == next(runs) * size


def one_job(rig, size):
    rig.worker()
    rows = {"rows": [{"n": n, "text": "x" * 80} for n in range(size // 100)]}
    yield "a job with N bytes of arguments", lambda way: way.submit("swallow", rows), "performed", 7


def steps(rig, size):
    rig.worker()
    yield "a turn of N steps", lambda way: way.run([("cat", SMALL)] * size), [SMALL] * size, 3


def gates(rig, size):
    rig.queue(size, "gated", loops=size), rig.worker()
    until(lambda: rig.producer.status().gates == size)
    yield "list N gates", lambda way: way.gates(), {f"loop-{n}" for n in range(size)}, 3
    ids = [gate.gate_id for gate in rig.producer.gates()]
    yield "approve one of N gates", lambda way: way.approve(ids.pop()), "applied", 3


def driver(rig, size):
    rig.worker()
    for loop in map(rig.loop, range(9)):  # a turn lengthens its transcript, so each timing has its own
        for _ in range(size // 4):
            loop.say("x" * 200)
    rig.finished(9 * (size // 4))
    yield "read a transcript of N messages", lambda way: way.transcript("loop-0"), ROLES * (size // 4), 3
    loops = count()
    yield "a driver's turn after N messages", lambda way: way.say(f"loop-{next(loops)}", "x" * 200), "performed", 3


def chatty(rig, size):
    rig.worker()
    id = rig.loop(0).run([("chatty", {})] * (size // 1000)).wait().command_id
    yield "read N lines of output", lambda way: way.lines(id), [str(n + 1) for n in range(1000)] * (size // 1000), 3


def listings(rig, size):
    loops, failed = size // 10, size // 100
    rig.queue(size - failed, loops=loops - 1)
    cursor, doomed = rig.producer.cursor(), rig.loop(loops - 1)
    receipts = rig.producer.send_many(doomed.request("cat", SMALL) for _ in range(failed))
    doomed.shutdown().wait()
    # The shutdown has an `admitted` and an `outcome` too.
    events = ["admitted"] * (failed + 1) + ["outcome"] * (failed + 1)
    cases = [
        ("status", lambda way: way.queued(), size - failed, 5),
        ("a result by id", lambda way: way.result(receipts[0].command_id), "cancelled", 5),
        ("the first 10 loops", lambda way: len(way.loops(10)), 10, 5),
        ("all N/10 loops", lambda way: way.loops(size), {f"loop-{n}" for n in range(loops)}, 1),
        ("all N/100 failures", lambda way: way.failures(), {each.sequence for each in receipts}, 3),
        ("the last N/50 events", lambda way: way.events(cursor, len(events)), events, 3),
        ("one loop's events, of all", lambda way: way.events("start", len(events), f"loop-{loops - 1}"), events, 1),
    ]
    for title, *case in cases:
        yield f"N commands: {title}", *case


@contextmanager
def _server():
    with Server() as server:
        yield server.url


@contextmanager
def _cluster():
    with Cluster() as cluster:
        yield cluster.url


@contextmanager
def _distant():
    with Server() as server, Proxy(server.port) as proxy:
        proxy.delay = 0.001
        yield proxy.url


STORES = {"": _server, "Cluster: ": _cluster, "1 ms away: ": _distant}
# Each with its store, its smaller size, and the least size at which it still works.
SHAPES = [
    (bulk, "", 10_000, 1),
    (one_job, "", 200, 200),
    (one_job, "", 10_000, 200),
    (one_job, "", 800_000, 200),
    (one_job, "Cluster: ", 200, 200),
    (one_job, "1 ms away: ", 200, 200),
    (steps, "", 100, 1),
    (gates, "", 1000, 9),
    (driver, "", 100, 4),
    (chatty, "", 10_000, 1000),
    (listings, "", 100_000, 100),
]


def _time(shape, store, size):
    """Each case's milliseconds through each interface."""

    def checked(title, work, way, expected):
        assert work(way) == expected, f"{title}: a wrong result through {type(way).__name__}"

    with ExitStack() as stack:
        rig = stack.enter_context(Rig(stack.enter_context(STORES[store]())))
        ways = Library(rig.producer), CommandLine(rig.site), Http(stack.enter_context(Served(rig.site)))
        for way in ways:
            way.queued()  # connect
        return {
            title: [median_ms(partial(checked, title, work, way, expected), times) for way in ways]
            for title, work, expected, times in shape(rig, size)
        }


def _cell(small, large):
    return f"{small:,.1f}".rjust(9) + f"{large:,.1f}".rjust(9) + f"{large / small:.1f}x".rjust(7)


def wide(shrink=1, only=()):
    """milliseconds at N and at 10 N, and their ratio; the command line's include starting it"""
    yield "N".rjust(62), "".join(name.rjust(25) for name in ("library", "command line", "HTTP"))
    for shape, store, size, least in SHAPES:
        if not only or shape.__name__ in only:
            size = max(size // shrink, least)
            small, large = _time(shape, store, size), _time(shape, store, 10 * size)
            for title in small:
                yield f"{store + title:<53}{size:>9,}", "".join(map(_cell, small[title], large[title]))
