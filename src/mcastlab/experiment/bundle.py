"""mcastlab with all that it needs to emulate, packed for a machine that has only Python."""

import platform
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from mcastlab.errors import LabError
from mcastlab.forwarders import forwarders
from mcastlab.system import programs

_LEAST_PYTHON = (3, 11)
_PURE = ("pydantic", "annotated-types", "typing-extensions", "typing-inspection", "mininet")
_COMPILED = "pydantic-core"
_OF_FORWARDERS = {name for forwarder in forwarders().values() for name in forwarder.programs}
# Machines install nft from their own packages.
_PROGRAMS = ("mcastperf", "mcastwire", "mnexec", *sorted(_OF_FORWARDERS - {"nft"}))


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


def make_bundle(python: str, architecture: str, path: Path) -> None:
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
