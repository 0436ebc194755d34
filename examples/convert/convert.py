"""Wraps iconv. What a user sends only selects among files and options that are ours."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from loopq import Context, Refuse, action

ENCODINGS = {"latin-1": "ISO-8859-1", "windows-1252": "CP1252", "shift-jis": "SHIFT_JIS", "utf-16": "UTF-16"}


@action
def to_utf8(name: str, encoding: str, context: Context) -> dict[str, Any]:
    if encoding not in ENCODINGS:
        raise Refuse(f"the encoding must be one of {', '.join(ENCODINGS)}")
    # The name is compared with the inbox's entries, and never joined to a path.
    found = next((each for each in os.scandir("inbox") if each.name == name), None)
    if not found or not found.is_file(follow_symlinks=False):
        raise Refuse("the inbox has no file of that name")

    result = Path("out", f"{context.idempotency_key}.txt")
    with tempfile.TemporaryDirectory(dir="out") as work:
        # The tool gets a name of ours: a file may well be called "--output=x" or "-".
        shutil.copyfile(found, Path(work, "input"), follow_symlinks=False)
        with Path(work, "output").open("wb") as output:
            run = subprocess.run(["iconv", "-f", ENCODINGS[encoding], "-t", "UTF-8", "input"], cwd=work, stdout=output)
        if run.returncode:
            raise Refuse(f"iconv could not read the file as {encoding}")
        Path(work, "output").replace(result)
    return {"file": str(result), "bytes": result.stat().st_size}


if __name__ == "__main__":
    to_utf8.main()
