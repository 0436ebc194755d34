"""Small questions about paths."""

import os
from collections.abc import Container, Iterator

_MOST_LINKS = 40


def within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or lies beneath it."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def parents(path: str) -> Iterator[str]:
    """The directories above an absolute path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def beneath_any(path: str, directories: Container[str]) -> bool:
    return any(parent in directories for parent in parents(path))


def trail(path: str) -> list[str]:
    """Where each symbolic link on the way to an absolute path is, and last the resolved path, which need not exist."""
    links: list[str] = []
    resolved, remaining = "/", path.split("/")[::-1]
    while remaining:
        step = os.path.normpath(os.path.join(resolved, remaining.pop()))
        if len(links) < _MOST_LINKS and os.path.islink(step):
            links.append(step)
            target = os.readlink(step)
            remaining += target.split("/")[::-1]
            resolved = "/" if target.startswith("/") else resolved
        else:
            resolved = step
    return [*links, resolved]


def identity(path: str) -> tuple[int, int] | None:
    """What tells the file at a path from one that replaces it."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
