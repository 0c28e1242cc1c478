"""A user's own program on a node."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from os import fspath
from typing import Self

from mcastlab.errors import InputError

_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|<|\d?>>?(&\d|[/.].*)?")


@dataclass(frozen=True)
class App:
    node: str
    argv: tuple[str, ...]

    @classmethod
    def of(cls, node: object, command: Sequence[str] | str) -> Self:
        """Checks a command. Text is split into words as by a shell, but no shell runs them."""
        try:
            words = shlex.split(command) if isinstance(command, str) else list(map(_word, command))
        except (ValueError, TypeError) as error:
            raise InputError(f"{command!r} cannot be split into words: {error}.") from error
        if not (words and words[0]) or any("\0" in word for word in words):
            raise InputError(f"{command!r} is no command.")
        if isinstance(command, str):
            # An operator in quotes is among the words of only one of the two ways to split.
            bare = set(command.split()).intersection(words)
            if word := next(filter(_SHELL_OPERATOR.fullmatch, sorted(bare)), None):
                raise InputError(
                    f"no shell runs {command!r}, so {word} would do nothing. Use sh -c '...'."
                )
        return cls(str(node), tuple(words))

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"\s*([^\s:]+)\s*:(.*)", text, re.DOTALL)):
            raise InputError(f"{text!r} is not 'NODE: COMMAND', such as 'tx: ./feed --rate 100'.")
        return cls.of(found[1], found[2].strip())

    def __str__(self) -> str:
        return f"{self.node}: {shlex.join(self.argv)}"


def _word(item: str | float) -> str:
    return str(item) if isinstance(item, int | float) else fspath(item)
