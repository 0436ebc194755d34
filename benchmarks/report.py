"""Medians and ratios, as a table and as JSON."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.measures import MEASURES, Row
from benchmarks.processes import CHECKOUT

_VERSIONS = (
    "import importlib.metadata as m, json, platform;"
    "print(json.dumps({'python': platform.python_version()} | {d.name: d.version for d in m.distributions()}))"
)


@dataclass
class Result:
    row: Row
    count: int
    values: list[float] = field(default_factory=list)
    error: str | None = None

    @property
    def median(self) -> float | None:
        """None if any round failed."""
        return None if self.error else statistics.median(self.values)

    def ratios(self, results: Sequence["Result"]) -> dict[str, float]:
        """Each loopq row's median, divided by this row's."""
        if self.row.is_ours or not self.median:
            return {}
        return {ours.row.name: ours.median / self.median for ours in results if ours.row.is_ours and ours.median}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def print_table(name: str, results: Sequence[Result]) -> None:
    measure, console = MEASURES[name], Console(width=120, markup=False, highlight=False, emoji=False)
    ours = [result.row.name for result in results if result.row.is_ours]
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("jobs", f"median {measure.unit}", "range", *(f"{row} / this" for row in ours)):
        table.add_column(heading, justify="right")
    for result in results:
        cells = ["failed"]
        if result.median:
            ratios = result.ratios(results)
            cells = [figure(result.median), f"{figure(min(result.values))}-{figure(max(result.values))}"]
            cells += [f"{ratios[row]:.2f}x" if row in ratios else "" for row in ours]
        table.add_row(result.row.name, f"{result.count:,}", *cells)
    console.print(f"\n{name}: {measure.title}", table, sep="\n")
    for result in results:
        if result.error:
            console.print(f"{result.row.name} failed: {result.error}", soft_wrap=True)


def measure_record(name: str, results: Sequence[Result]) -> dict[str, Any]:
    measure = MEASURES[name]
    rows = {
        result.row.name: {
            "count": result.count,
            "values": result.values,
            "median": result.median,
            "loopq_over_this": result.ratios(results),
            "error": result.error,
        }
        for result in results
    }
    return {"title": measure.title, "unit": measure.unit, "server_settings": measure.server, "rows": rows}


def circumstances(server: str, peers_python: str) -> dict[str, Any]:
    """The hardware and versions, and the load before the run."""
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    return {
        "started_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": {
            "cpu": models[0].partition(": ")[2] if models else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            "system": platform.platform(),
            "filesystem": _output("stat", "-f", "-c", "%T", tempfile.gettempdir()),
            "load": os.getloadavg()[0],
        },
        "versions": {
            "commit": _output("git", "describe", "--always", "--dirty"),
            "server": _output(server, "--version"),
            "loopq": json.loads(_output(sys.executable, "-c", _VERSIONS) or "null"),
            "peers": json.loads(_output(peers_python, "-c", _VERSIONS) or "null"),
        },
    }


def _output(*argv: str) -> str | None:
    try:
        return subprocess.run(argv, capture_output=True, text=True, check=True, cwd=CHECKOUT).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
