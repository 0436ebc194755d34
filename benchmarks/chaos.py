"""Runs commands while workers, connections and the server fail, and checks a ledger against the outcomes.

    python -m benchmarks.chaos [--commands 100000] [--seed 1]

Each action appends its start and its end to a file, so what ran is counted outside Redis.
"""

import argparse
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from loopq import LoopqError, Outcome, Producer
from tests.support.proxy import Proxy
from tests.support.servers import DURABLE, Server
from tests.support.site import Site

DOCUMENT = "{format: protocol/1, protocol: {id: chaos, revision: 1}, artifacts: {intent: {}}, actions: {mark: {}}}"
# A program whose launcher is killed in mid-spawn is given no arguments.
MARK = 'read -r n; [ -n "$n" ] || exit 1; '
MARK += 'echo "start $n $$" >> out/ledger; {pause}echo "end $n $$" >> out/ledger; echo {{}}'
LEASE, SLOTS, WORKERS = 3, 8, 2
FAULTS = ("kill_process", "kill_worker", "freeze_worker", "cut_connections", "drop_reply", "kill_server")


@dataclass
class Report:
    problems: list[str]
    statuses: Counter[str]
    faults: Counter[str]


@dataclass
class Chaos:
    site: Site
    server: Server
    proxy: Proxy
    start_worker: object
    chance: random.Random
    workers: list = field(default_factory=list)
    # When each fault that may cost a worker its running actions began and ended.
    windows: list[tuple[float, float]] = field(default_factory=list)

    def strike(self, fault: str) -> None:
        began, index = time.time(), self.chance.randrange(len(self.workers))
        getattr(self, fault)(index)
        if fault not in ("cut_connections", "drop_reply"):
            self.windows.append((began, time.time()))

    def kill_process(self, index: int) -> None:
        if children := self.workers[index].children():
            self.workers[index].signal(signal.SIGKILL, children)

    def kill_worker(self, index: int) -> None:
        self.workers[index].kill()
        self.workers[index] = self.start_worker()

    def freeze_worker(self, index: int) -> None:
        pids = [self.workers[index].process.pid, *self.workers[index].children()]
        self.workers[index].signal(signal.SIGSTOP, pids)
        time.sleep(self.chance.uniform(0.5, 1.5) * LEASE)
        self.workers[index].signal(signal.SIGCONT, pids)

    def cut_connections(self, _: int) -> None:
        self.proxy.cut()

    def drop_reply(self, _: int) -> None:
        self.proxy.drop_reply(self.chance.choice([b"performed", b"UserInput"]))

    def kill_server(self, _: int) -> None:
        self.server.restart()


def check(ledger: list[tuple[str, ...]], outcomes: list[Outcome], loops: int, windows: list) -> list[str]:
    """Command n is in loop n % loops."""
    problems, latest = [], {}
    starts, ends = Counter[int](), set()
    for word, text, _ in ledger:
        n = int(text)
        previous, latest[n % loops] = latest.get(n % loops, -1), n
        if word == "end":
            ends.add(n)
            problems += [f"{n} overlapped {previous}"] * (previous != n)
        else:
            starts[n] += 1
            problems += [f"{n} started after {previous}"] * (previous > n)
    problems += [f"{n} ran {count} times" for n, count in starts.items() if count > 1]
    for n, outcome in enumerate(outcomes):
        if outcome.status == "lost":
            began, ended = outcome.started_at.timestamp(), outcome.ended_at.timestamp()
            if not any(began <= last + 1 and ended >= first for first, last in windows):
                problems.append(f"{n} was lost, though no fault met it in flight")
        elif outcome.status != "performed":
            problems.append(f"{n} is {outcome.status}: {outcome.message}")
        elif n not in ends:
            problems.append(f"{n} is performed, but never ran to its end")
    if (lost := sum(outcome.status == "lost" for outcome in outcomes)) > len(windows) * SLOTS * WORKERS:
        problems.append(f"{lost} were lost, more than were ever in flight")
    return problems


def run(commands: int, seed: int, *, loops: int = 200, pause: float = 0, faults=FAULTS, env=None) -> Report:
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(DURABLE) as server,
        Proxy(server.port) as proxy,
        Site(Path(folder), server.url, show_logs=False) as site,
        Producer(proxy.url, retry_for=60) as producer,
    ):
        script = MARK.format(pause=f"sleep {pause}; " if pause else "")
        bindings = site.define("chaos", DOCUMENT, {"mark": ["sh", "-c", script]})
        flags = ("--url", proxy.url, "--lease", LEASE, "--concurrency", SLOTS)
        chaos = Chaos(site, server, proxy, lambda: site.worker(*flags, bindings=bindings, env=env), random.Random(seed))
        chaos.workers += [chaos.start_worker() for _ in range(WORKERS)]
        handles = [producer.loop(f"loop-{n}", protocol="chaos@1") for n in range(loops)]
        receipts: list = []

        def produce() -> None:
            """Keeps a little ahead of the workers, so that faults meet admissions too."""
            for first in range(0, commands, 500):
                while producer.status().queued > 3000:
                    time.sleep(0.1)
                numbers = range(first, min(first + 500, commands))
                receipts.extend(producer.send_many(handles[n % loops].request("mark", n) for n in numbers))

        threading.Thread(target=produce, daemon=True).start()
        struck, deck, finished, moved_at = Counter[str](), [], 0, time.monotonic()
        while finished < commands and time.monotonic() < moved_at + 20 * LEASE:
            time.sleep(chaos.chance.uniform(0.3, 1.5))
            deck = deck or chaos.chance.sample(faults, len(faults))
            struck[deck[-1]] += 1
            chaos.strike(deck.pop())
            if (now_finished := site.producer.status().finished) > finished:
                finished, moved_at = now_finished, time.monotonic()

        if errors := [each for each in receipts if isinstance(each, LoopqError)]:
            return Report([f"{len(errors)} were not admitted: {errors[0]}"], Counter(), struck)
        outcomes = [site.producer.outcome(each.command_id, session=each.session_id) for each in receipts]
        problems = check(site.ledger(), outcomes, loops, chaos.windows)
        if len(outcomes) != commands or finished != commands:
            problems.append(f"{commands} commands have {len(outcomes)} receipts and {finished} outcomes")
        return Report(problems, Counter(outcome.status for outcome in outcomes), struck)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commands", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    report = run(options.commands, options.seed)
    print(f"faults:   {dict(report.faults)}\noutcomes: {dict(report.statuses)}")
    print("\n".join(report.problems[:50]) or "None twice, none out of order, none without an outcome.")
    sys.exit(bool(report.problems))


if __name__ == "__main__":
    main()
