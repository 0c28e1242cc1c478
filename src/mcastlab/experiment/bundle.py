"""mcastlab with all that it needs to emulate, packed for a machine that has only Python."""

import platform
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from importlib import import_module, metadata
from itertools import chain
from pathlib import Path

from mcastlab.backends.network import Blueprint
from mcastlab.errors import LabError
from mcastlab.forwarders.choice import wanted_forwarder
from mcastlab.forwarders.files import BUNDLED_COPIES, files_to_copy
from mcastlab.forwarders.registry import entry_points
from mcastlab.system import programs

_LEAST_PYTHON = (3, 11)
_PURE = ("pydantic", "annotated-types", "typing-extensions", "typing-inspection", "mininet")
_COMPILED = "pydantic-core"
_PROGRAMS = ("mcastperf", "mcastwire", "mnexec")
# These suit only the libraries of their own system, so each machine uses its own.
_NOT_COPIED = ("nft", "openssl")


def _is_wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return None if "__pycache__" in entry.name else entry


def _add_distribution(archive: tarfile.TarFile, name: str) -> None:
    found = metadata.distribution(name)
    for top in {path.parts[0] for path in found.files or ()} - {".."}:
        if (path := Path(str(found.locate_file(top)))).exists():
            archive.add(path, f"lib/{top}", filter=_is_wanted)


def _add_for_other_python(archive: tarfile.TarFile, python: str, scratch: Path) -> None:
    wanted = f"{_COMPILED}=={metadata.version(_COMPILED)}"
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        argv = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--only-binary=:all:",
        ]
        done = subprocess.run(
            [*argv, f"--python-version={python}", f"--target={folder}", wanted],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise LabError(f"cannot fetch {wanted} for Python {python}: {done.stderr.strip()}")
        archive.add(folder, "lib", filter=_is_wanted)


def _forwarder_parts(blueprint: Blueprint) -> Iterator[tuple[str, Path]]:
    """What a network's forwarder needs on another machine, each with its place in the bundle."""
    forwarder = wanted_forwarder(blueprint.plan, blueprint.forwarder)
    for path in files_to_copy(forwarder, blueprint.plan):
        yield f"lib/{BUNDLED_COPIES.name}{path}", Path(path)
    for program in {*forwarder.programs, *forwarder.packages}.difference(_NOT_COPIED):
        if found := programs.find(program):
            yield f"bin/{Path(found).name}", Path(found)
    if (entry := entry_points().get(forwarder.source or "")) and entry.dist:
        # An editable install has its code elsewhere than its record of files says.
        top = import_module(entry.module.partition(".")[0])
        code = Path(top.__path__[0] if hasattr(top, "__path__") else str(top.__file__))
        yield f"lib/{code.name}", code
        for file in entry.dist.files or []:
            if file.parent.suffix == ".dist-info":
                yield f"lib/{file}", Path(file.locate())


def make_bundle(
    python: str, architecture: str, path: Path, blueprints: Iterable[Blueprint]
) -> None:
    """Packs the lab for a machine with that version of Python."""
    version = tuple(map(int, python.split(".")[:2]))
    if version < _LEAST_PYTHON or architecture != platform.machine():
        raise LabError(
            f"emulating takes Python 3.11 or later on {platform.machine()}, and this is {python} on {architecture}."
        )
    with tarfile.open(path, "w:gz", compresslevel=1, dereference=True) as archive:
        archive.add(Path(__file__).parents[1], "lib/mcastlab", filter=_is_wanted)
        # Mininet imports distutils, which only setuptools provides from Python 3.12 on.
        for name in (*_PURE, *(["setuptools"] if version >= (3, 12) else [])):
            _add_distribution(archive, name)
        if version == sys.version_info[:2]:
            _add_distribution(archive, _COMPILED)
        else:
            _add_for_other_python(archive, python, path.parent)
        for found in filter(None, map(programs.find, _PROGRAMS)):
            archive.add(found, f"bin/{Path(found).name}", filter=_is_wanted)
        for place, part in dict(chain.from_iterable(map(_forwarder_parts, blueprints))).items():
            archive.add(part, place, filter=_is_wanted)
