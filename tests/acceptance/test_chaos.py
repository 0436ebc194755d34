import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from benchmarks import chaos

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds a worker's processes in /proc")

IGNORE_START_MARKS = """
from loopq.store import scripts
read = scripts._read
scripts._read = lambda *arguments: read(*arguments).replace("if l.turn.marked then", "if false then")
"""


def test_the_promises_hold_through_a_short_chaos_run():
    report = chaos.run(5000, seed=1, loops=40, pause=0.02)
    assert report.problems == []
    assert set(report.faults) == set(chaos.FAULTS) and report.statuses["performed"] > 4000


def test_the_checker_catches_second_runs_when_recovery_ignores_start_marks(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(IGNORE_START_MARKS)
    report = chaos.run(100, seed=1, loops=20, pause=0.2, faults=["kill_process"], env={"PYTHONPATH": str(tmp_path)})
    assert any("ran 2 times" in problem for problem in report.problems)


@pytest.mark.parametrize(
    ("ledger", "status", "problem"),
    [
        ("start 1, end 1, start 0, end 0", "performed", "0 started after 1"),
        ("start 0, start 1, end 0, end 1", "performed", "0 overlapped 1"),
        ("start 1, end 1", "performed", "never ran"),
        ("start 1, end 1", "queued", "0 is queued"),
        ("start 1, end 1", "lost", "no fault met it"),
    ],
)
def test_the_checker_names_each_broken_promise(ledger, status, problem):
    now = datetime.now(UTC)
    outcomes = [
        SimpleNamespace(status=each, message="", started_at=now, ended_at=now) for each in (status, "performed")
    ]
    lines = [(*line.split(), "pid") for line in ledger.split(", ")]
    assert any(problem in each for each in chaos.check(lines, outcomes, 1, [(0, 1)]))
