"""The files that a forwarder uses: for its digest, and for the copies that other machines get."""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from mcastlab.forwarders.base import Forwarder, Service, ServiceDaemon, is_in_own_run
from mcastlab.plan.model import Plan
from mcastlab.system import programs

# Beside this package in the bundle for another machine. Each copy lies at its whole path below it.
BUNDLED_COPIES = Path(__file__).parents[2] / "mcastlab-copies"
# Every machine has its own.
_OF_THE_SYSTEM = (
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/lib",
    "/usr/share/",
    "/bin/",
    "/sbin/",
    "/lib",
    "/etc/",
)
_WRAPPERS = ("sh", "bash", "env", "nice", "taskset", "chrt", "stdbuf", "setpriv", "prlimit")
_WHOLE_PATH = re.compile(r"(?<![\w./])/[\w.+/-]+")
_IMPORTED = re.compile(rb"^[ \t]*(?:from[ \t]+\.*(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
# What a daemon writes changes with every run, and says nothing of the daemon.
_OUTPUT_SUFFIXES = (".log", ".out", ".err", ".pid", ".pcap", ".pcapng")
_OF_THE_KERNEL = ("/proc/", "/sys/", "/dev/")


def is_input(path: Path) -> bool:
    """Whether a path is a file of this machine that a daemon may read or run."""
    normal = posixpath.normpath(path)
    if (
        path.suffix in _OUTPUT_SUFFIXES
        or normal.startswith(_OF_THE_KERNEL)
        or is_in_own_run(normal)
    ):
        return False
    with suppress(OSError, ValueError):
        return path.is_file()
    return False


def file_words(argument: str) -> set[str]:
    """Returns what may name a file: the argument, an option's value, or a shell line's word."""
    words = {argument}
    with suppress(ValueError):
        lexer = shlex.shlex(argument, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words.update(lexer)
    return words | {word.partition("=")[2] for word in words}


def _module_files(folder: Path, module: str) -> list[Path]:
    """Returns the files of a Python module or package, if it lies in the folder."""
    if not (name := module.partition(".")[0]).isidentifier():
        return []
    return [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]


def _imported_beside(script: Path) -> Iterator[Path]:
    for source, listed in _IMPORTED.findall(script.read_bytes()):
        for module in (source or listed).decode().split(","):
            yield from _module_files(script.parent, module.strip().partition(" ")[0])


def _named_files(commands: Iterable[tuple[str, ...]]) -> dict[str, Path]:
    """Returns this machine's files that the commands use, by their names in the commands."""
    arguments, modules, first_words = set[str](), set[str](), set[str]()
    for command in commands:
        arguments.update(command)
        first_words.update(command[:1])
        modules.update(after for flag, after in pairwise(command) if flag == "-m")
    # In `env X=1 meshd` or `sh -c 'exec meshd'`, the program is not the first word.
    has_wrapper = any(Path(word).name in _WRAPPERS for word in first_words)
    words = {word for argument in arguments for word in file_words(argument) if word}
    files = {word: Path(word) for word in words}
    for word in words if has_wrapper else first_words:
        if "/" not in word and (found := programs.find(word)):
            files[word] = Path(found)
    files |= {str(path): path for module in modules for path in _module_files(Path(), module)}
    return {name: path for name, path in files.items() if is_input(path)}


def file_digests(files: dict[str, Path]) -> dict[str, str]:
    """Hashes the files, and the modules that Python scripts import from their own folders."""
    digests, waiting = dict[str, str](), list(files.items())
    while waiting:
        name, path = waiting.pop()
        if (name := name.encode(errors="replace").decode()) in digests:
            continue
        with suppress(OSError), path.open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
            if path.suffix == ".py":
                waiting += [(str(module), module) for module in _imported_beside(path)]
    return digests


def files_used(forwarder: Forwarder, services: Iterable[Service]) -> dict[str, Path]:
    """Returns the files that a forwarder's commands and configuration name, by those names."""
    commands: set[tuple[str, ...]] = {(program,) for program in forwarder.programs}
    paths = {forwarder.source or ""}
    for service in services:
        commands.update(map(tuple, service.all_commands()))
        paths.update(_WHOLE_PATH.findall(" ".join(service.files.values())))
        for test in (service.connected, *(daemon.ready for daemon in service.daemons)):
            paths.update(word for argument in test or () for word in file_words(argument))
    whole = {path: Path(path) for path in paths if path.startswith("/") and is_input(Path(path))}
    return _named_files(commands) | whole


def files_to_copy(forwarder: Forwarder, plan: Plan) -> dict[str, str]:
    """Returns the digest of each file of a plug-in that another machine lacks, by whole path."""
    if forwarder.source is None:
        return {}
    own = {
        name: path
        for name, path in files_used(forwarder, forwarder.services(plan).values()).items()
        if name.startswith("/") and not str(path.resolve()).startswith(_OF_THE_SYSTEM)
    }
    return file_digests(own)


def using_copies(forwarder: Forwarder, paths: Iterable[str], folder: Path) -> Forwarder:
    """Returns the forwarder with `paths` moved below `folder` in its commands and files."""
    if not (choices := "|".join(map(re.escape, paths))):
        return forwarder
    whole_path = re.compile(rf"(?<![\w./])({choices})(?![\w./+-])")

    def moved(value: Any) -> Any:
        if isinstance(value, str):
            return whole_path.sub(lambda found: f"{folder}{found[0]}", value)
        if isinstance(value, list):
            return [moved(item) for item in value]
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, Service | ServiceDaemon):
            return replace(value, **moved(vars(value)))
        return value

    return replace(forwarder, setup=lambda plan, node: moved(forwarder.service(plan, node)))


@cache
def bundled_copies() -> list[str]:
    """Returns the paths of the controller's files of which this worker has copies."""
    copies = filter(Path.is_file, BUNDLED_COPIES.rglob("*"))
    return [f"/{path.relative_to(BUNDLED_COPIES)}" for path in copies]
