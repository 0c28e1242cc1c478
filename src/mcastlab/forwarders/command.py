"""Makes a forwarder of any daemon's command line, such as "./meshd {tap} {address} {k} {peers}"."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mcastlab.errors import InputError
from mcastlab.forwarders.base import Forwarder, Setup
from mcastlab.forwarders.files import is_input
from mcastlab.plan.model import Node, Plan
from mcastlab.spec.options import Option

# In place of a forwarder's name: the plan's options have the command.
FROM_COMMAND = "command"
# ${NAME} is a shell's.
_FIELD = re.compile(r"(?<!\$)\{([A-Za-z]\w*)\}", re.ASCII)
_OF_THE_PEER = ("tap", "node", "address", "parent", "children", "peers")


def _split(command: object) -> list[str]:
    try:
        if isinstance(command, str) and "\0" not in command and (words := shlex.split(command)):
            return words
    except ValueError as error:
        raise InputError(f"command: {str(error).lower()} in {command!r}.") from None
    raise InputError(
        f"command must be a line such as './meshd {{tap}} {{peers}}', not {command!r}."
    )


def with_whole_paths(command: object, folder: Path) -> str:
    """Replaces each word that names a file in the folder by the file's whole path."""
    words = _split(command)
    for place, word in enumerate(words):
        flag, equals, name = word.rpartition("=")
        # A bare word, such as a program on the PATH or its subcommand, has neither.
        if ("/" in name or "." in name) and is_input(folder / name):
            words[place] = f"{flag}{equals}{(folder / name).absolute()}"
    return shlex.join(words)


def _kind(value: object) -> type:
    """Returns a value's type, which is a number only if its text would stay as typed."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(str(value))) == str(value) and str(value)[-1].isdigit():
                return kind
    return str


def _fill(word: str, fields: Mapping[str, list[str]]) -> list[str]:
    """Fills in a word's fields, and repeats the word for each value of a field."""
    if not (found := _FIELD.search(word)):
        return [word]
    before, endings = word[: found.start()], _fill(word[found.end() :], fields)
    return [before + value + ending for value in fields[found[1]] for ending in endings]


def command_forwarder(command: str, options: Mapping[str, object]) -> Forwarder:
    words, names = _split(command), dict.fromkeys(_FIELD.findall(command))
    own = [name for name in names if name not in _OF_THE_PEER]
    program = words[0]
    takes_a_tree = "parent" in names or "children" in names

    def setup(plan: Plan, node: Node) -> Setup | None:
        if (relay := node.relay) is None:
            return None
        fields = {name: [str(plan.options[name])] for name in own} | {
            "tap": [relay.tap],
            "node": [node.name],
            "address": [plan.address(node.name)],
            "parent": [plan.address(relay.parent) if relay.parent else ""],
            "children": [plan.address(child) for child in plan.children(node.name)],
            "peers": [plan.address(peer) for peer in plan.parents() if peer != node.name],
        }
        return Setup(daemon=[filled for word in words for filled in _fill(word, fields)])

    def refuses(plan: Plan) -> str | None:
        if unset := [name for name in own if plan.options[name] is None]:
            return f"its command has {{{unset[0]}}}, so the variant needs {unset[0]}=VALUE."
        if "/" in program and not program.startswith("/"):
            return f"{program} is no file."
        return None

    scripts = [word for word in words if word.startswith("/") and "{" not in word]
    return Forwarder(
        name=Path(scripts[0] if scripts else program).name or FROM_COMMAND,
        mode="overlay",
        setup=setup,
        needs=("tap",),
        refuses=refuses,
        options=[Option(name, _kind(options.get(name))) for name in own],
        tree=None if takes_a_tree else "mesh",
        follows_joins=True,
        converges_within_s=60.0,
        source=FROM_COMMAND,
    )
