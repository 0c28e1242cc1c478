"""Topologies and studies by name: built in, generated, or from a user's file."""

import re
import runpy
import sys
import traceback
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

from mcastlab.errors import InputError, suggestion
from mcastlab.spec.limits import MAX_HOPS, MAX_NODES
from mcastlab.spec.study import Study
from mcastlab.spec.topology import Topology

T = TypeVar("T", Topology, Study)
_YAML_SUFFIXES = (".yml", ".yaml")


def chain(routers: int, name: str | None = None) -> Topology:
    """Returns a row of nodes: tx, then p1 to pN, then rxN."""
    if not 1 <= routers <= MAX_HOPS:
        raise InputError(f"a chain has 1 to {MAX_HOPS} routers, the most that a TTL can cross.")
    net = Topology(name or f"chain:{routers}")
    sender = net.sender("tx")
    between = [net.router(f"p{number}") for number in range(1, routers + 1)]
    net.chain(sender, *between, net.receiver(f"rx{routers}"))
    return net


def tree(depth: int, fanout: int) -> Topology:
    """Returns `depth` levels of routers below tx, numbered by level, with a receiver at each leaf."""
    if not (1 <= depth <= MAX_HOPS and fanout >= 1):
        raise InputError(f"a tree has a depth of 1 to {MAX_HOPS} and a fan-out of at least 1.")
    routers, leaves = sum(fanout**level for level in range(depth)), fanout ** (depth - 1)
    if 1 + routers + leaves > MAX_NODES:
        raise InputError(f"tree:{depth},{fanout} is past the limit of {MAX_NODES:,} nodes.")
    net = Topology(f"tree:{depth},{fanout}")
    net.link(net.sender("tx"), net.router("p1"))
    for number in range(2, routers + 1):
        net.link(f"p{(number - 2) // fanout + 1}", net.router(f"p{number}"))
    for number in range(routers - leaves + 1, routers + 1):
        net.link(f"p{number}", net.receiver(f"rx{number}"))
    return net


def shipped_folder(name: str) -> Path:
    """Returns a folder of examples, which is inside a wheel's package and at a checkout's top."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


def shipped(folder: str) -> dict[str, Path]:
    files = sorted(shipped_folder(folder).glob("*.*"))
    return {
        path.stem: path
        for path in files
        if path.suffix in (".py", *_YAML_SUFFIXES) and path.stem != "mcastlab"
    }


def is_graph_file(source: object) -> bool:
    return Path(str(source)).suffix.lower() in (".graphml", ".gml", ".json", ".xml", ".txt")


def load(
    source: str | PathLike[str], folder: Path | None = None, *, allow_python: bool = True
) -> Topology:
    """Returns the unchecked topology of a built-in name, a path, chain:N or tree:DEPTH,FANOUT.

    `folder` is the folder of the YAML study that names the source, if one does.
    """
    text = str(source)
    if is_graph_file(text):
        remedy = "Give --sender NODE, or in Python: Topology.from_graph(path, sender=NODE)"
        if folder:
            remedy = f"Write: graph: {{file: {text}, sender: NODE}}"
        raise InputError(f"{text} is a graph, which needs a sender. {remedy}")
    if found := re.fullmatch(r"chain:\s*([0-9]{1,9})", text):
        return chain(int(found[1]))
    if found := re.fullmatch(r"tree:\s*([0-9]{1,9})\s*,\s*([0-9]{1,9})", text):
        return tree(int(found[1]), int(found[2]))
    if folder and re.fullmatch(r"tree:[0-9]+", text):
        raise InputError(f'{text} lacks its fan-out. Within [ ], quote it: "{text},2"')
    known = shipped("topologies")
    path = _find(text, "topology", known, folder, "chain:N", "tree:DEPTH,FANOUT")
    if not (allow_python or text in known or _is_yaml(path)):
        raise InputError(
            f"{text} would be run as Python, and a YAML study runs no code. "
            "If you trust that file, give --allow-python."
        )
    return _read(path, Topology)


def load_study(source: str | PathLike[str]) -> Study:
    """Returns the unchecked study of a built-in name or a path."""
    return _read(_find(str(source), "study", shipped("studies"), None), Study)


def _find(text: str, word: str, known: dict[str, Path], folder: Path | None, *forms: str) -> Path:
    path = known.get(text, Path(folder or "", text))
    try:
        if path.is_file():
            return path
    except OSError as error:
        raise InputError(f"{text}: {error.strerror}.") from error
    hint = suggestion(text, [*known, *forms])
    file = f"a file in {folder.absolute()}" if folder else "a file"
    raise InputError(f"{text!r} is neither {file} nor a {word}'s name.{hint}")


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in _YAML_SUFFIXES


def _read(path: Path, kind: type[T]) -> T:
    try:
        if not _is_yaml(path):
            return _run_file(path, kind)
        # The machines that a study is spread over have no PyYAML.
        from mcastlab.spec.yaml_files.declaring import read_study, read_topology

        return cast(T, read_study(path) if kind is Study else read_topology(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error


def run_python_file(path: Path, expected: str, alternative: str = "") -> dict[str, Any]:
    """Runs a user's file, and returns the names that it defines. `expected` says what it should be."""
    if b"\0" in path.read_bytes():
        raise InputError(f"{path} is not text. {expected}.")
    folder = str(path.resolve().parent)
    sys.path.append(folder)
    try:
        return runpy.run_path(str(path))
    except SyntaxError as error:
        where = f"{error.filename}, line {error.lineno}" if error.lineno else str(path)
        raise InputError(f"{where}: {error.msg}. {expected}{alternative}.") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


def _run_file(path: Path, kind: type[T]) -> T:
    word = kind.__name__.lower()
    expected = f"A {word} is Python, saved as UTF-8"
    names = run_python_file(path, expected, ", or YAML in a file named .yml")
    if isinstance(named := names.get(word), kind):
        return named
    found = {id(value): value for value in names.values() if isinstance(value, kind)}
    if len(found) != 1:
        raise InputError(
            f"{path} defines {len(found)} {word[:-1]}ies. Put one in a variable named {word}."
        )
    return found.popitem()[1]
