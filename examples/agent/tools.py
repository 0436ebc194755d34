"""The agent's tools. The protocol's schemas have checked each name before these run."""

from pathlib import Path

from loopq import Refuse, action
from loopq.actions import main

NOTES = Path("notes")


@action
def list_notes() -> dict[str, list[str]]:
    return {"names": sorted(note.stem for note in NOTES.glob("*.txt"))}


@action
def read_note(name: str) -> dict[str, str]:
    try:
        return {"text": (NOTES / f"{name}.txt").read_text("utf-8")}
    except FileNotFoundError:
        raise Refuse(f"there is no note called {name}") from None


@action
def write_note(name: str, text: str) -> dict[str, str]:
    (NOTES / f"{name}.txt").write_text(text, "utf-8")
    return {"saved": name}


if __name__ == "__main__":
    main(list_notes, read_note, write_note)
