"""An operator's folder, and a loopq worker that serves it."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.processes import Process, running

PROTOCOL = "bench@1"
LOOPQ = str(Path(sys.executable).with_name("loopq"))


def operator_folder(folder: Path, actions: Mapping[str, Sequence[str]], settings: str = "") -> Path:
    """Binds each action of PROTOCOL to its argv, with `settings` as loopq.toml. Gives the bindings file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bench.protocol.yaml").write_text(
        "format: protocol/1\nprotocol: {id: bench, revision: 1}\nartifacts: {intent: {}}\n"
        f"actions: {json.dumps({action: {} for action in actions})}\n"
    )
    if settings:
        (folder / "loopq.toml").write_text(settings)
    bindings = [{"action": action, "argv": list(argv)} for action, argv in actions.items()]
    file = folder / "bindings.json"
    file.write_text(json.dumps({"protocol": PROTOCOL, "bindings": bindings}))
    return file


def worker_argv(url: str, bindings: Path, *options: str) -> list[str]:
    return [LOOPQ, "worker", "--url", url, "--action-bindings", str(bindings), *options]


def loopq_worker(url: str, bindings: Path, log: Path, *options: str) -> AbstractContextManager[Process]:
    """Runs a worker for the length of the block. It may not have its lease yet: `status().workers` tells."""
    return running(worker_argv(url, bindings, *options), log, grace=2)
