"""One row, once: in a process of its own, under the contender's interpreter, on a new server."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measures import MEASURES, Row
from benchmarks.peers import URL_VARIABLE
from benchmarks.processes import running
from benchmarks.server import redis_server
from benchmarks.work import BYTES_VARIABLE, BenchmarkError


def run_trial(python: str, server: str, measure: str, row: Row, count: int) -> float:
    """Gives the row's figure, or raises BenchmarkError. Either way, no process of the trial is left."""
    seconds = 90 + count * (2 if measure == "cli" else 0.02)
    with tempfile.TemporaryDirectory(prefix="loopq-benchmark-") as name:
        folder = Path(name)
        argv = [python, "-m", "benchmarks.trial", name, server, measure, row.name, str(count)]
        with running(argv, folder / "trial.log", session=True) as trial:
            try:
                trial.child.wait(seconds)
            except subprocess.TimeoutExpired:
                raise BenchmarkError(f"still running after {seconds:.0f} s") from None
        if not (folder / "result.json").exists():
            raise BenchmarkError(f"exit {trial.child.returncode}: {trial.last_words()}")
        result = json.loads((folder / "result.json").read_text())
    if "error" in result:
        raise BenchmarkError(result["error"])
    return float(result["value"])


def _measure(folder: Path, server: str, measure_name: str, row_name: str, count: int) -> float:
    measure = MEASURES[measure_name]
    row = next(row for row in measure.rows if row.name == row_name)
    os.environ[BYTES_VARIABLE] = str(measure.size)
    if not (row.is_ours or row.is_peer):
        return float(pkgutil.resolve_name(row.target)(count))
    with redis_server(folder, measure.server, server) as url:
        os.environ[URL_VARIABLE] = url
        queue = pkgutil.resolve_name(row.target)(url, folder, **row.options)
        return float(pkgutil.resolve_name(measure.method)(queue, count))


def _main(folder: str, server: str, measure: str, row: str, count: str) -> None:
    result: dict[str, object]
    try:
        result = {"value": _measure(Path(folder), server, measure, row, int(count))}
    except BenchmarkError as error:
        result = {"error": str(error)}
    except Exception as error:
        result = {"error": f"{type(error).__name__}: {error}"}
    Path(folder, "result.json").write_text(json.dumps(result))
    os._exit(0)  # Some clients' finalizers keep trying to reach the server, which is gone.


if __name__ == "__main__":
    _main(*sys.argv[1:])
