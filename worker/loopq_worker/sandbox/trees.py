"""Directories that may be read except for their secrets.

Landlock can only allow. So such a directory is allowed file by file, which also keeps out whatever is created later,
and inotify says when that list is out of date.
"""

import errno
import os
import re
import stat
import struct
from collections.abc import Collection

from loopq_worker.launch.refusals import Refused
from loopq_worker.sandbox.kernel import call
from loopq_worker.sandbox.landlock import LIST, READ
from loopq_worker.sandbox.paths import beneath_any, names_in, parents

LINK, SECRET = -1, 0
Entries = dict[str, tuple[int, int]]
"""For each resolved path, Landlock rights or LINK or SECRET, and its inode."""

MOST_ENTRIES = 100_000
_LARGE = 200  # A subdirectory with more entries than this, none of them secret, is allowed whole.

_HARMLESS = r"\.((python|node|ruby)-version|tool-versions|nvmrc|git(ignore|keep|attributes)|lock|DS_Store)"
_SECRET = re.compile(
    rf"(?!{_HARMLESS}$)\..*|.*\.(env|pem|key|p12|pfx|jks|keystore|tfvars|tfstate(\.backup)?)|id_(rsa|dsa|ecdsa|ed25519)"
    r"|(secrets?|credentials)(\.(json|ya?ml|toml|ini|txt))?",
    re.IGNORECASE | re.DOTALL,
)
_SYSTEM_SECRET = re.compile(r".*\.(env|key)", re.DOTALL)
_GENERATED = ("node_modules", "__pycache__")

_ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x40, 0x80, 0x100, 0x200
_IGNORED, _MASK_ADD, _IS_DIRECTORY = 0x8000, 0x20000000, 0x40000000
# What makes a scan stale in a watched directory: any change; a new secret or subdirectory; only a new secret.
_BY_FILE, _WHOLE, _UNSEARCHED = range(3)
_EVENT = struct.Struct("iIII")


class Trees:
    """Scans directories, and remembers each scan until its directory changes."""

    def __init__(self) -> None:
        self._fd = _inotify("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._scans: dict[str, Entries] = {}
        self._watches: dict[int, dict[str, int]] = {}  # How each root that has the directory allows it.

    def entries(self, root: str, hidden: Collection[str], written: Collection[str]) -> Entries:
        if root not in self._scans:
            scan = _Scan(self._fd, root, hidden, written)
            for watch, manner in scan.watches:
                self._watches.setdefault(watch, {})[root] = manner
            self._scans[root] = scan.entries
        return self._scans[root]

    def forget(self) -> None:
        self._scans.clear()

    def changed(self) -> bool:
        """Forget the scans that are out of date, and say whether there were any."""
        before = len(self._scans)
        while True:
            try:
                events = os.read(self._fd, 65536)
            except BlockingIOError:
                return len(self._scans) != before
            offset = 0
            while offset < len(events):
                watch, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                self._note(watch, mask, os.fsdecode(events[offset - length : offset].rstrip(b"\0")))

    def _note(self, watch: int, mask: int, name: str) -> None:
        if watch < 0:  # Events were lost.
            self.forget()
        gravity = _BY_FILE
        if mask & (_CREATE | _MOVED_TO):
            gravity = _UNSEARCHED if _SECRET.fullmatch(name) else _WHOLE if mask & _IS_DIRECTORY else _BY_FILE
        for root, manner in self._watches.get(watch, {}).items():
            if gravity >= manner:
                self._scans.pop(root, None)
        if mask & _IGNORED:
            self._watches.pop(watch, None)


class _Scan:
    """In /etc a secret is what other users may not read, since a worker may be root. Elsewhere its name tells."""

    def __init__(self, inotify: int, root: str, hidden: Collection[str], written: Collection[str]) -> None:
        self._inotify = inotify
        self._root = root
        self._system = root == "/etc"
        self._hidden = hidden
        self._written = written
        self._seen = 0
        self._aliased: set[str] = set()  # What links with the names of secrets point to.
        self.watches: list[tuple[int, int]] = []
        try:
            self.entries = self._directory(root, 0)[0]
        except RecursionError:
            raise Refused(f"{root} is nested too deeply to be searched for secrets") from None
        if aliased := self._aliased - {root, *parents(root)}:
            self.entries |= {
                path: (SECRET, 0) for path in self.entries if path in aliased or beneath_any(path, aliased)
            }

    def _directory(self, directory: str, inode: int) -> tuple[Entries, bool]:
        """Its entries, and whether it is free of secrets."""
        first_watch, first_seen = len(self.watches), self._seen
        self._watch(directory, _BY_FILE)
        entries: Entries = {directory: (LIST, inode)}
        clean = not any(path.startswith(f"{directory}/") for path in self._hidden)
        for name in names_in(directory):
            self._seen += 1
            if self._seen > MOST_ENTRIES:
                raise Refused(
                    f"{self._root} holds more than {MOST_ENTRIES:,} files, too many to search for secrets; "
                    "keep bulk data outside it, and grant that with `read`"
                )
            path = f"{directory}/{name}"
            try:
                status = os.lstat(path)
            except OSError:
                continue
            if self._is_secret(path, name, status.st_mode):
                entries[path], clean = (SECRET, 0), False
                if stat.S_ISLNK(status.st_mode) and not beneath_any(path, self._written):
                    self._aliased.add(os.path.realpath(path))
            elif stat.S_ISLNK(status.st_mode):
                entries[path] = LINK, status.st_ino
            elif stat.S_ISREG(status.st_mode) or (stat.S_ISDIR(status.st_mode) and self._is_opaque(path, name)):
                entries[path] = READ, status.st_ino
            elif stat.S_ISDIR(status.st_mode):
                inner, inner_clean = self._directory(path, status.st_ino)
                entries.update(inner)
                clean &= inner_clean
        if clean and directory != self._root and (self._system or self._seen - first_seen > _LARGE):
            if not self._system:
                self.watches[first_watch:] = [(watch, max(how, _WHOLE)) for watch, how in self.watches[first_watch:]]
            return {directory: (READ, inode)}, True
        return entries, clean

    def _is_secret(self, path: str, name: str, mode: int) -> bool:
        if path in self._hidden:
            return True
        if self._system:
            return not mode & stat.S_IROTH or bool(_SYSTEM_SECRET.fullmatch(name))
        return bool(_SECRET.fullmatch(name)) and not os.path.exists(f"{path}/pyvenv.cfg")

    def _is_opaque(self, directory: str, name: str) -> bool:
        """Whether to allow a directory unsearched, because installers or actions fill it, and may do so all day."""
        if self._system or any(path.startswith(f"{directory}/") for path in self._hidden):
            return False
        if name in _GENERATED:
            return True
        if directory in self._written or os.path.exists(f"{directory}/pyvenv.cfg"):
            self._watch(directory, _UNSEARCHED)
            return not any(map(_SECRET.fullmatch, names_in(directory)))
        return False

    def _watch(self, directory: str, manner: int) -> None:
        mask = _CREATE | _DELETE | _MOVED_FROM | _MOVED_TO | _MASK_ADD | (_ATTRIB if self._system else 0)
        try:
            self.watches.append((_inotify("inotify_add_watch", self._inotify, os.fsencode(directory), mask), manner))
        except (PermissionError, FileNotFoundError):  # Then it cannot be listed either.
            return


def _inotify(name: str, *arguments: int | bytes) -> int:
    try:
        return call(name, *arguments)
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENOSPC):
            raise
        limit = "max_user_instances" if error.errno == errno.EMFILE else "max_user_watches"
        raise Refused(f"the sandbox cannot watch for new secrets; raise the sysctl fs.inotify.{limit}") from None
