"""The command line: chooses the rows, and runs them in turn."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import TextIO

import click

from benchmarks.measures import MEASURES
from benchmarks.report import Result, circumstances, figure, measure_record, print_table
from benchmarks.trial import run_trial
from benchmarks.work import BenchmarkError


def _program(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not (path := shutil.which(name)):
        raise click.BadParameter(f"there is no program {name!r}")
    return os.path.abspath(path)  # Not resolved: a virtual environment's python is a link.


def _plan(measures: Sequence[str], only: str | None, count: int | None) -> dict[str, list[Result]]:
    rows = [(name, row) for name in dict.fromkeys(measures) for row in MEASURES[name].rows]
    known = dict.fromkeys(row.name for _, row in rows)
    wanted = [name.strip() for name in only.split(",")] if only else list(known)
    if unknown := [name for name in wanted if name not in known]:
        raise click.BadParameter(f"no row is called {unknown[0]!r}; there are {', '.join(known)}", param_hint="--only")
    plan: dict[str, list[Result]] = {}
    for name, row in rows:
        if row.name in wanted:
            plan.setdefault(name, []).append(Result(row, count or row.count))
    return plan


def _run(name: str, results: Sequence[Result], rounds: int, server: str, peers_python: str) -> None:
    for number in range(1, rounds + 1):
        # Alternate rounds run backwards, so that a machine that drifts favours no row.
        for result in results if number % 2 else reversed(results):
            if result.error:
                continue
            python = peers_python if result.row.is_peer else sys.executable
            try:
                result.values.append(run_trial(python, server, name, result.row, result.count))
                word = f"{figure(result.values[-1])} {MEASURES[name].unit}"
            except BenchmarkError as error:
                result.error, word = str(error), "failed"
            click.echo(f"{name} {number}/{rounds} {result.row.name}: {word}", err=True)


@click.command(epilog=f"Measures: {', '.join(MEASURES)}. Exits with 1 if a row failed.")
@click.argument("measures", nargs=-1, type=click.Choice(list(MEASURES)), metavar="[MEASURE]...")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Runs of each row.")
@click.option("--count", type=click.IntRange(1), help="Jobs in each run, in place of each row's default.")
@click.option("--only", metavar="ROW,ROW", help="Run these rows alone, such as loopq,dramatiq.")
@click.option(
    "--peers-python",
    metavar="PATH",
    default=sys.executable,
    callback=_program,
    help="A Python that has benchmarks/requirements.txt installed. By default, this one.",
)
@click.option("--server", metavar="PATH", default="redis-server", callback=_program, help="The server to start.")
@click.option("--json", "file", type=click.File("w", lazy=False), help="Also write figures, versions and hardware.")
def main(
    measures: Sequence[str],
    rounds: int,
    count: int | None,
    only: str | None,
    peers_python: str,
    server: str,
    file: TextIO | None,
) -> None:
    """Time loopq beside its peers and the no-queue limit. With no MEASURE, run them all.

    Every run has a new server on loopback, with its files under TMPDIR: put that on a real disk for drain-fsync.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # Unwind, so that the running trial is ended.
    for variable in [name for name in os.environ if name.startswith("LOOPQ_")]:
        del os.environ[variable]
    plan = _plan(measures or list(MEASURES), only, count)
    record = circumstances(server, peers_python) if file else {}
    for name, results in plan.items():
        _run(name, results, rounds, server, peers_python)
        print_table(name, results)
    if file:
        record |= {"rounds": rounds, "measures": {name: measure_record(name, plan[name]) for name in plan}}
        print(json.dumps(record, indent=2), file=file)
    sys.exit(any(result.error for results in plan.values() for result in results))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
