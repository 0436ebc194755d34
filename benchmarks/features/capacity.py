"""What more workers give, and what one server can carry."""

from benchmarks.features.rig import Rig, cpu_seconds
from tests.support.servers import Cluster


def workers():
    """actions that sleep 0.5 s, on workers of one process and 32 slots"""
    for count in 1, 2, 4, 8:
        with Rig() as rig:
            for _ in range(count):
                rig.worker(processes=1)
            rig.queue(640 * count, "nap", loops=0)
            rate = rig.rate(640 * count)
            yield f"{count}", f"{rate:,.0f}/s, {rate / (64 * count):.0%} of what the slots allow"


def redis_cpu():
    """the server's CPU for each action; on a Cluster, that of its three primaries together"""
    for name, count, loops in ("batched", 40_000, 200), ("one at a time", 4000, 1):
        with Rig() as rig:
            yield name, _cost(rig, [rig.server], count, loops)
    with Cluster() as cluster, Rig(cluster.url) as rig:
        yield "batched, on a Cluster", _cost(rig, cluster.primaries, 40_000, 2000)


def _cost(rig, servers, count, loops):
    def used():
        return [cpu_seconds(server.process.pid) for server in servers]

    start = used()
    if loops > 1:
        rig.queue(count, "echo", loops)
    else:
        for _ in range(count):
            rig.queue(1, "echo", 1)
    admitted = sum(used())
    rig.worker(), rig.finished(count)
    end = used()
    admit, run = (admitted - sum(start)) / count, (sum(end) - admitted) / count
    busiest = max(after - before for before, after in zip(start, end, strict=True))
    return f"admit {admit * 1e6:.0f} µs, run {run * 1e6:.0f} µs: {count / busiest:,.0f} actions/s with a core each"
