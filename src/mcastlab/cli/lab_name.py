"""The arguments that name a lab that is up, its nodes and its links, with their completion."""

import argparse
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from mcastlab.control import address
from mcastlab.control.client import LabClient
from mcastlab.errors import InputError, LabError


def completing(action: argparse.Action, words: Callable[[Any], Iterable[str]]) -> None:
    """Has the shell complete an argument with `words`, which gets the arguments typed so far."""

    def complete(parsed_args: argparse.Namespace, **_: object) -> list[str]:
        with suppress(InputError, LabError, OSError):
            return list(words(parsed_args))
        return []

    vars(action)["completer"] = complete


def add_lab_name(parser: argparse.ArgumentParser) -> None:
    action = parser.add_argument("lab", metavar="LAB", help="its name, as mcastlab ls shows it")
    # Root's too, since the line may begin with sudo.
    completing(action, lambda _: {*address.names(), *address.names_of_root()})


def _nodes(typed: argparse.Namespace) -> Iterable[str]:
    return list(LabClient(typed.lab).describe().get("nodes", ()))


def _neighbours(typed: argparse.Namespace) -> Iterable[str]:
    links = LabClient(typed.lab).describe().get("links", ())
    return [b if a == typed.one else a for a, b in links if typed.one in (a, b)]


def add_node(parser: argparse.ArgumentParser) -> None:
    add_lab_name(parser)
    completing(parser.add_argument("node", metavar="NODE"), _nodes)


def add_link(parser: argparse.ArgumentParser) -> None:
    add_lab_name(parser)
    completing(parser.add_argument("one", metavar="A", help="one end of the link"), _nodes)
    completing(parser.add_argument("other", metavar="B", help="its other end"), _neighbours)
