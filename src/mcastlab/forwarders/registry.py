"""Finds forwarders: the lab's own, those of installed packages, and those in users' files."""

import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from mcastlab.errors import InputError, choose, running_users_code
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.files import BUNDLED_COPIES, bundled_copies
from mcastlab.spec.catalog import run_python_file
from mcastlab.spec.modes import Mode
from mcastlab.spec.options import Option
from mcastlab.system.abilities import ABILITIES

ENTRY_POINT_GROUP = "mcastlab.forwarders"


@cache
def shipped() -> dict[str, Forwarder]:
    """Returns the FORWARDER of each module in this package that has one."""
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    modules = (import_module(f"{__package__}.{module.name}") for module in found)
    declared = (module.FORWARDER for module in modules if hasattr(module, "FORWARDER"))
    return {forwarder.name: forwarder for forwarder in declared}


@cache
def entry_points() -> dict[str, metadata.EntryPoint]:
    """Returns the entry points of installed plug-ins, less any named like a shipped forwarder."""
    found = metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name: entry for entry in found if entry.name not in shipped()}


def check_needs(forwarder: Forwarder, needs: Iterable[str]) -> None:
    for need in needs:
        choose(f"each of the needs of {forwarder.name}", need, ABILITIES)


def _plugin(declared: object, source: str) -> Forwarder:
    if not isinstance(declared, Forwarder):
        raise InputError(f"{source} must put a Forwarder in a variable named FORWARDER.")
    check_needs(declared, [*declared.needs, *declared.needs_for_ipv6])
    return replace(declared, source=source)


@cache
def _installed(name: str) -> Forwarder:
    with running_users_code(f"the plug-in {name}"):
        loaded = entry_points()[name].load()
    return replace(_plugin(getattr(loaded, "FORWARDER", loaded), name), name=name)


def is_file_name(reference: object) -> bool:
    return isinstance(reference, str) and (reference.lower().endswith(".py") or "/" in reference)


@lru_cache(maxsize=64)
def _in_file(path: str, local: Path, _modified_ns: int) -> Forwarder:
    names = run_python_file(local, "A forwarder is Python, saved as UTF-8")
    return _plugin(names.get("FORWARDER"), path)


def forwarders(mode: Mode | None = None) -> dict[str, Forwarder]:
    """Returns the shipped and installed forwarders. A broken plug-in fails only when asked for."""
    found = dict(shipped())
    for name in entry_points():
        with suppress(InputError):
            found[name] = _installed(name)
    return {name: forwarder for name, forwarder in found.items() if mode in (None, forwarder.mode)}


def find(reference: str, mode: Mode) -> Forwarder:
    """Returns a forwarder by its name, or by the path of the file that defines it."""
    if is_file_name(reference):
        local = Path(f"{BUNDLED_COPIES}{reference}" if reference in bundled_copies() else reference)
        try:
            return _in_file(reference, local, local.stat().st_mtime_ns)
        except OSError as error:
            raise InputError(f"forwarder: {reference}: {error.strerror}.") from error
    if reference in entry_points():
        return _installed(reference)
    offered = forwarders(mode)
    return offered[choose(f"the forwarder in {mode} mode", reference, offered)]


def declared_options(mode: Mode | None = None) -> dict[str, Option]:
    """Returns the options of all `forwarders`. Of two with one name, the first counts."""
    options: dict[str, Option] = {}
    for forwarder in forwarders(mode).values():
        for option in forwarder.options:
            options.setdefault(option.name, option)
    return options


def option_schemas() -> dict[str, dict[str, Any]]:
    return {name: option.json_schema() for name, option in declared_options().items()}
