"""The README's and the library page's commands and code, run as they are written."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.site import Worker
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def test_a_newcomers_first_steps_work(tmp_path, sandbox, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = tempfile.TemporaryDirectory(dir="/tmp")
    env = os.environ | {"LOOPQ_STATE_DIR": state.name, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(*words):
        return subprocess.run(words, env=env, check=True, capture_output=True, text=True, timeout=60).stdout

    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines() if line.startswith("loopq")]
    init, worker, greet, note, gates, approve = map(shlex.split, lines)
    run(*init)
    with state:
        serving = Worker(worker, env, tmp_path / "log").ready()
        try:
            assert "Hello, Ada!" in run(*greet)
            run(*note)
            until(lambda: "ship it" in run(*gates))
            run(*approve)
            until(lambda: [file.read_text() for file in tmp_path.glob("hello/out/*")] == ["ship it\n"])
            code = [*blocks("README.md", "python"), *blocks("docs/library.md", "python")]
            assert [run(sys.executable, "-c", each).splitlines() for each in code] == [
                ["{'text': 'Hello, Ada!'}", "performed"],
                ["{'text': 'Hello, Ada!'}", "performed"],
                ["{'text': 'Hello, Grace!'}"],
            ]
        finally:
            serving.stop()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
