"""What more workers give, and what one server can carry."""

from benchmarks.features.rig import Rig, cpu_seconds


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
    """the server's CPU for each action"""
    for name, count, loops in ("batched", 40_000, 200), ("one at a time", 4000, 1):
        with Rig() as rig:
            pid = rig.server.process.pid
            start = cpu_seconds(pid)
            if loops > 1:
                rig.queue(count, "echo")
            else:
                for _ in range(count):
                    rig.queue(1, "echo", 1)
            admitted = cpu_seconds(pid)
            rig.worker(), rig.finished(count)
            admit, run = (admitted - start) / count, (cpu_seconds(pid) - admitted) / count
            yield name, f"admit {admit * 1e6:.0f} µs, run {run * 1e6:.0f} µs: {1 / (admit + run):,.0f} actions/s a core"
