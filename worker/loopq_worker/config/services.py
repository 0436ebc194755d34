"""Joins bindings, documents, settings and flags into what a worker serves."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from loopq_worker.config.arguments import ArgumentSchema
from loopq_worker.config.bindings import Bindings, read_bindings
from loopq_worker.config.bridges import INTAKE_TYPES, Forward, merge_named
from loopq_worker.config.catalog import Catalog
from loopq_worker.config.documents import MAX_WARNINGS, Document
from loopq_worker.config.nodes import Node, suggest
from loopq_worker.config.settings import (
    HOST_KEYS,
    ActionSettings,
    HostSettings,
    ProtocolSettings,
    Settings,
    StoreSettings,
    merge_store,
    read_settings,
)
from loopq_worker.errors import ConfigError, NoLocalExecutor
from loopq_worker.governor import Protocol
from loopq_worker.governor.wording import quote


@dataclass(frozen=True, kw_only=True)
class BoundAction(ActionSettings):
    """One action's program and settings. `timeout` is in seconds, and paths are absolute."""

    name: str
    argv: tuple[str, ...]
    schema: ArgumentSchema | None = field(default=None, repr=False, compare=False)

    def check_arguments(self, raw_json: bytes) -> str | None:
        """Returns a short sentence on the first rule that the arguments break, or None."""
        return None if self.schema is None else self.schema.check(raw_json)


@dataclass(frozen=True, kw_only=True)
class Service:
    """One bindings file. `granted` and `denied` hold only this protocol's capabilities, and never overlap."""

    name: str
    file: Path
    folder: Path
    config_files: tuple[Path, ...]  # Those that exist: loopq.toml is optional.
    protocol: Protocol
    opt_in: Literal["flag", "file"] | None
    granted: frozenset[str]
    denied: frozenset[str]
    gate_timeout: float | None
    actions: dict[str, BoundAction]
    hosting: HostSettings

    @property
    def digest(self) -> str:
        """Equal for workers that can go on with one another's turns."""
        background = sorted(name for name, action in self.actions.items() if action.background)
        return repr((self.protocol.digest, self.hosting.driver, background))


@dataclass(frozen=True, kw_only=True)
class Config:
    services: list[Service]
    store: StoreSettings
    warnings: list[str]
    intake_allows: frozenset[str] = frozenset()
    forwards: Sequence[Forward] = ()


def load(
    bindings_files: Sequence[Path],
    *,
    protocol_dirs: Sequence[Path] = (),
    unconfined: bool = False,
    grant: Sequence[str] = (),
    deny: Sequence[str] = (),
) -> Config:
    """Raises ConfigError for the first defect; when there is none, NoLocalExecutor for the first unbound action."""
    folders = _read_folders(bindings_files, [Path(os.path.realpath(path)) for path in protocol_dirs])
    warnings: list[str] = []
    for folder in folders:  # Finding each warning's line reads the file again.
        warnings += [*folder.check_settings(), *islice(folder.check_bridges(), MAX_WARNINGS)]
    store = merge_store([folder.settings for folder in folders])

    served = [(folder, bindings) for folder in folders for bindings in folder.served.values()]
    required = sorted({name for _, bindings in served for name in bindings.document.protocol.capabilities})
    for flag, names in (("--grant", grant), ("--deny", deny)):
        for name in names:
            if name not in required:
                raise ConfigError(f"{flag}: no protocol of this worker requires {quote(name)}{suggest(name, required)}")

    services = []
    for folder, bindings in served:
        service = _service(bindings, folder.settings, unconfined, grant, deny)
        services.append(service)
        warnings += [*bindings.document.warnings, *_missing_files(service)]
    return Config(
        services=services,
        store=store,
        warnings=warnings,
        intake_allows=frozenset(INTAKE_TYPES).intersection(*(folder.settings.intake for folder in folders)),
        forwards=merge_named(forward for folder in folders for forward in folder.settings.forward),
    )


class _Folder:
    """An operator's folder, and the protocols that this worker serves from it."""

    def __init__(self, path: Path, protocol_dirs: Sequence[Path]) -> None:
        self.path = path
        self.served: dict[str, Bindings] = {}
        self._protocol_dirs = protocol_dirs

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog([self.path, *self._protocol_dirs])

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.path)

    def find_document(self, wanted: Node) -> Document:
        return self.catalog.document(wanted)

    def check_settings(self) -> Iterator[str]:
        """Refuses names in loopq.toml that match nothing, since a misspelt denial would deny nothing.

        Yields a warning instead where the name may belong to a document that did not load.
        """
        for name, section in self.settings.protocols.items():
            node = self.settings.root.child("protocols", name)
            if name in self.served:
                _check_section(node, section, self.served[name].document.protocol)
            elif name not in self.catalog.names:
                identifier = "[-._]".join(map(re.escape, name.partition("@")[0].split("-")))
                yield self._excuse(node, identifier, self.catalog.not_found(name))
        required = {name for bindings in self.served.values() for name in bindings.document.protocol.capabilities}
        if others := [item for item in _capabilities(self.settings) if item.value not in required]:
            required.update(name for document in self.catalog.usable() for name in document.protocol.capabilities)
            for item in others:
                if item.value not in required:
                    problem = f"no protocol requires {quote(item.value)}{suggest(item.value, sorted(required))}"
                    yield self._excuse(item, re.escape(item.value), problem)

    def check_bridges(self) -> Iterator[str]:
        """Warns of names in `[forward]` and `[cron]` that match nothing here. Another pool may serve them."""
        named = [(forward.node, forward.protocols, forward.actions) for forward in self.settings.forward]
        for cron in self.settings.cron:
            used = [cron.job.action] if cron.job.action else [step.action for step in cron.job.steps or ()]
            named.append((cron.node, frozenset([str(cron.job.protocol)]), frozenset(used)))
        known = {document.protocol.name: document.protocol for document in self.catalog.usable()} if named else {}
        for node, protocols, actions in named:
            for name in sorted(protocols - known.keys()):
                yield node.say(f"no document here declares {quote(name)}{suggest(name, known)}")
            if protocols <= known.keys():
                declared = {action for name in protocols or known for action in known[name].actions}
                for name in sorted(actions - declared):
                    yield node.say(f"no document here has the action {quote(name)}{suggest(name, declared)}")

    def _excuse(self, node: Node, pattern: str, problem: str) -> str:
        failed = self.catalog.failed_document_with(pattern)
        if failed is None:
            node.fail(problem)
        return node.say(f"has no effect on this worker; it seems meant for {failed}, which does not load")


def _read_folders(files: Sequence[Path], protocol_dirs: Sequence[Path]) -> list[_Folder]:
    folders: dict[Path, _Folder] = {}
    bound_in: dict[str, Path] = {}
    # The file itself may be a link, as in a mounted ConfigMap: its folder is where it was named.
    for file in dict.fromkeys(Path(os.path.realpath(Path(file).parent), Path(file).name) for file in files):
        folder = folders.setdefault(file.parent, _Folder(file.parent, protocol_dirs))
        bindings = read_bindings(file, folder.find_document)
        name = bindings.document.protocol.name
        if bound_in.setdefault(name, file) != file:
            bindings.root.child("protocol").fail(
                f"{bound_in[name]} also binds {quote(name)}; a worker takes one file for each protocol"
            )
        folder.served[name] = bindings
    return list(folders.values())


def _capabilities(table: Settings | ProtocolSettings) -> list[Node]:
    return [*table.grant.values(), *table.deny.values()]


def _check_section(node: Node, section: ProtocolSettings, protocol: Protocol) -> None:
    required = dict.fromkeys(sorted(protocol.capabilities))
    for item in _capabilities(section):
        item.one_of(required, f"a capability that {protocol.name} requires")
    if section.driver is not None:
        node.child("driver").one_of(protocol.actions, f"an action of {protocol.name}")
        if section.actions.get(section.driver, {}).get("background"):
            node.child("actions", section.driver, "background").fail("a driver cannot run in the background")
        if taken := [name for name in protocol.actions if name.startswith("loopq.")]:
            node.child("driver").fail(f'the action {quote(taken[0])} needs another name: "loopq." is for built-in ones')
    elif unused := [key for key in node.value if key in HOST_KEYS]:
        node.child(unused[0]).fail("has no effect without a driver")
    for action in section.actions:
        if action not in protocol.actions:
            node.child("actions", action).fail(f"not an action of {protocol.name}{suggest(action, protocol.actions)}")


def _service(
    bindings: Bindings, settings: Settings, unconfined: bool, grant: Sequence[str], deny: Sequence[str]
) -> Service:
    file, document = bindings.root.source.path, bindings.document
    protocol = document.protocol
    if unbound := [name for name in protocol.actions if name not in bindings.argv]:
        raise NoLocalExecutor(
            f"{file}: {protocol.name} declares the action {quote(unbound[0])}, which has no "
            'binding; add one to "bindings"'
        )
    section = settings.protocols.get(protocol.name, ProtocolSettings())
    denied = protocol.capabilities & {*deny, *settings.deny, *section.deny}
    return Service(
        name=protocol.name,
        file=file,
        folder=file.parent,
        config_files=(file, document.root.source.path, *([settings.root.source.path] if settings.exists else [])),
        protocol=protocol,
        opt_in="flag" if unconfined else "file" if bindings.unconfined else None,
        granted=(protocol.capabilities & {*grant, *settings.grant, *section.grant}) - denied,
        denied=denied,
        hosting=section,
        gate_timeout=section.gate_timeout or settings.gate_timeout,
        actions={
            name: BoundAction(
                name=name,
                argv=bindings.argv[name],
                schema=document.schemas.get(name),
                **{"timeout": bindings.timeout, **section.actions.get(name, {})},
            )
            for name in protocol.actions
        },
    )


def _missing_files(service: Service) -> Iterator[str]:
    for action in service.actions.values():
        prefix = f"{service.file}: action {quote(action.name)}"
        if problem := _program_problem(action.argv[0], service.folder):
            yield f"{prefix}: the program {quote(action.argv[0])} {problem}"
        for path in action.read:
            if not os.path.exists(path):
                yield f"{prefix}: loopq.toml lets it read {path}, which does not exist"


def _program_problem(program: str, folder: Path) -> str | None:
    local = folder / program
    if "/" not in program:
        # An action looks up relative entries of PATH from the operator's folder.
        if shutil.which(program, path=os.pathsep.join(str(folder / entry) for entry in os.get_exec_path())):
            return None
        if os.path.isfile(local):
            return f"is not on PATH; write {quote('./' + program)} for the file in this folder"
    elif os.path.isfile(local):
        return None if os.access(local, os.X_OK) else "is not executable; run chmod +x on it"
    problem = "is not found" if "/" in program else "is not on PATH"
    return problem + ("; there is no shell, so give each word as its own item of argv" if " " in program else "")
