"""Drains of other shapes, and on other networks."""

import statistics
import time

from benchmarks.features.rig import SMALL, Rig, median_ms
from tests.support.proxy import Proxy
from tests.support.servers import Cluster


def turns():
    """drain rates of other kinds of work"""
    for name, count, options in [
        ("200 loops", 6000, {}),
        ("one-off jobs", 6000, {"loops": 0}),
        ("1,000 lines of stderr each", 1500, {"action": "chatty"}),
        ("100 KB of arguments and of report", 1500, {"arguments": {"text": "x" * 100_000}}),
    ]:
        with Rig() as rig:
            rig.queue(count, **options), rig.worker()
            yield name, f"{rig.rate(count):,.0f} jobs/s"
    for steps in 10, 100:
        with Rig() as rig:
            for n in range(20_000 // steps):
                rig.loop(n % 50).run([("cat", SMALL)] * steps)
            rig.worker("--concurrency", 8)
            yield f"turns of {steps} steps", f"{rig.rate(20_000 // steps) * steps:,.0f} steps/s"


def cancel():
    """from calling cancel to the program's SIGTERM, with every slot busy behind a backlog"""
    with Rig() as rig:
        rig.worker("--concurrency", 1, processes=1)
        receipts, took = [rig.loop(0).submit("trap") for _ in range(31)], []
        rig.queue(5000, loops=1)
        for receipt in receipts:
            next(receipt.logs())
            start = time.time()
            rig.producer.cancel(receipt.command_id)
            took.append((float(receipt.wait().steps[0].stderr.split()[-1]) - start) * 1000)
        yield "median, longest", f"{statistics.median(took):.1f} ms, {max(took):.1f} ms"


def _on(name, url):
    with Rig(url) as rig:
        yield f"{name}: send_many", f"{6000 / median_ms(lambda: rig.queue(6000), 1) * 1000:,.0f} jobs/s"
        rig.worker()
        yield f"{name}: drain", f"{rig.rate(6000):,.0f} jobs/s"
        yield f"{name}: submit to outcome", f"{median_ms(lambda: rig.loop(0).submit('cat').wait(), 51):.1f} ms"


def networks():
    """a Cluster of three primaries on the same two cores; one server behind a proxy that delays each reply 1 ms"""
    with Cluster() as cluster:
        yield from _on("Cluster", cluster.url)
    with Rig() as behind, Proxy(behind.server.port) as proxy:
        proxy.delay = 0.001
        yield from _on("1 ms away", proxy.url)
