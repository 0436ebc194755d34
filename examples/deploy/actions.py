"""Test a release, and make it live by moving one link."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from loopq import Context, Refuse, action
from loopq.actions import main


def release(version: str) -> Path:
    folder = Path("releases", version)  # the protocol's schema admits only digits and dots between them
    if not folder.is_dir():
        raise Refuse(f"there is no release {version}")
    return folder


@action
def test(version: str) -> dict[str, Any]:
    run = subprocess.run([sys.executable, "-B", "-m", "doctest", "app.py"], cwd=release(version))
    return {"evidence": [{"kind": "test_run", "result": "failed" if run.returncode else "passed"}]}


@action
def deploy(version: str, context: Context) -> dict[str, Any]:
    copy = shutil.copytree(release(version), Path("out", f"{version}-{context.command_id}-{context.step}"))
    link = copy.with_name(f"{copy.name}.link")
    link.symlink_to(copy.name)
    link.replace("out/live")  # atomic, so a killed deploy leaves the old release live
    return {"live": version, "approver": context.approver, "evidence": [{"kind": "rollout", "result": "done"}]}


if __name__ == "__main__":
    main(test, deploy)
