"""Hashes of what each forwarder is, so that trials from before and after a change are not pooled."""

import hashlib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from mcastlab.backends.emulator.docker import engine
from mcastlab.backends.network import Blueprint
from mcastlab.errors import InputError
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import substitute_for, wanted_forwarder
from mcastlab.forwarders.files import is_input
from mcastlab.plan.model import Plan
from mcastlab.results.run import ForwarderDigests
from mcastlab.spec.container import Container
from mcastlab.system import programs

_WRAPPERS = ("sh", "bash", "env", "nice", "taskset", "chrt", "stdbuf", "setpriv", "prlimit")
_WHOLE_PATH = re.compile(r"(?<![\w./])/[\w.+/-]+")
_IMPORTED = re.compile(rb"^[ \t]*(?:from[ \t]+\.*(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _candidates(blueprint: Blueprint) -> Iterator[Forwarder]:
    """The forwarder that is asked for, and the one that may stand in for it."""
    yield (wanted := wanted_forwarder(blueprint.plan, blueprint.forwarder))
    if other := substitute_for(wanted, blueprint.forwarder):
        with suppress(InputError):
            yield wanted_forwarder(blueprint.plan, other)


def _words(argument: str) -> set[str]:
    """What may name a file in an argument: all of it, an option's value, or a word of a shell's line."""
    words = {argument}
    with suppress(ValueError):
        lexer = shlex.shlex(argument, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words.update(lexer)
    return words | {word.partition("=")[2] for word in words}


def _module_files(folder: Path, module: str) -> list[Path]:
    """The files of a Python module or package, if it lies in that folder."""
    if not (name := module.partition(".")[0]).isidentifier():
        return []
    return [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]


def _imported_beside(script: Path) -> Iterator[Path]:
    for source, listed in _IMPORTED.findall(script.read_bytes()):
        for module in (source or listed).decode().split(","):
            yield from _module_files(script.parent, module.strip().partition(" ")[0])


def _named_files(commands: Iterable[tuple[str, ...]]) -> dict[str, Path]:
    """The machine's files that those commands use, by the names that they give them."""
    arguments, modules, first_words = set[str](), set[str](), set[str]()
    for command in commands:
        arguments.update(command)
        first_words.update(command[:1])
        modules.update(after for flag, after in pairwise(command) if flag == "-m")
    # In `env X=1 meshd` or `sh -c 'exec meshd'`, the program is not the first word.
    has_wrapper = any(Path(word).name in _WRAPPERS for word in first_words)
    words = {word for argument in arguments for word in _words(argument) if word}
    files = {word: Path(word) for word in words}
    for word in words if has_wrapper else first_words:
        if "/" not in word and (found := programs.find(word)):
            files[word] = Path(found)
    files |= {str(path): path for module in modules for path in _module_files(Path(), module)}
    return {name: path for name, path in files.items() if is_input(path)}


def _file_digests(files: dict[str, Path]) -> dict[str, str]:
    """With the modules that Python scripts among them import from their own folders."""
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


def _mounted_files(container: Container) -> Iterator[Path]:
    """Those that are volumes by themselves, or that its command names in a volume."""
    words = {word for argument in container.command or () for word in _words(argument)}
    for volume in container.volumes:
        yield Path(volume.source)
        for inside in (path for path in map(Path, words) if path.is_relative_to(volume.target)):
            yield volume.source / inside.relative_to(volume.target)


def _digest(uses: list[tuple[Forwarder, Plan]]) -> ForwarderDigests:
    setups, commands, containers = list[str](), set[tuple[str, ...]](), list[Container]()
    texts: set[str] = set()
    for forwarder, plan in uses:
        commands.update((program,) for program in forwarder.programs)
        for name, node in plan.nodes.items():
            if node.container and node.container.overlay and plan.has_own_overlay:
                containers.append(node.container)
            if service := forwarder.service(plan, node):
                given = service.all_commands()
                commands.update(map(tuple, given))
                texts.update(service.files.values())
                setups.append(_hash(json.dumps([name, given, service.files], sort_keys=True)))
    others = {path for container in containers for path in _mounted_files(container)}
    others |= {Path(path) for text in texts for path in _WHOLE_PATH.findall(text)}
    contents = _file_digests(
        _named_files(commands) | {str(path): path for path in others if is_input(path)}
    )
    for image in {container.image for container in containers} if programs.find("docker") else ():
        if found := engine.inspect_image(image):
            contents[f"the image {image}"] = found["Id"]
    return ForwarderDigests(setup=_hash(" ".join(setups)), contents=dict(sorted(contents.items())))


def forwarder_digests(blueprints: Iterable[Blueprint]) -> dict[str, ForwarderDigests]:
    """By name, for each forwarder that may run one of those networks."""
    uses = defaultdict[str, list[tuple[Forwarder, Plan]]](list)
    for blueprint in blueprints:
        for forwarder in _candidates(blueprint):
            uses[forwarder.name].append((forwarder, blueprint.plan))
    return {name: _digest(used) for name, used in uses.items()}
