"""Where a YAML file declares each thing, so that the checks which Python shares can name the line."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mcastlab.errors import InputError, Located, Problems
from mcastlab.spec.limits import MAX_YAML_FAULTS

MAX_SHOWN_CHARACTERS = 60


def guess_key(
    key: str, known: Collection[str], synonyms: Mapping[str, str] = {}
) -> tuple[str | None, str]:
    """Returns the known key that an unknown one surely stands for, if any, and a hint."""
    if close := get_close_matches(synonyms.get(key, key.lower()), known, n=1, cutoff=0.75):
        return close[0], f"Did you mean {close[0]}?"
    return None, f"There are: {', '.join(known)}."


@dataclass(frozen=True)
class Place:
    """A value of a file with its line. What Python declares is at a place without a file."""

    file: str = ""
    line: int = 0
    # A single value, or a list or a dictionary of places.
    content: Any = None
    # Whether the content is text without quotes. Only such text can be null or blank.
    is_bare: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether nothing stands after the key."""
        return self.is_bare and not self.content

    @property
    def is_null(self) -> bool:
        return self.is_bare and self.content in ("null", "Null", "NULL", "~")

    @property
    def is_empty(self) -> bool:
        return self.is_blank or self.is_null

    @property
    def parts(self) -> Mapping[Any, "Place"]:
        if isinstance(self.content, list):
            return dict(enumerate(self.content))
        return self.content if isinstance(self.content, dict) else {}

    @property
    def value(self) -> Any:
        """The content as plain values, without lines."""
        if isinstance(self.content, list):
            return [part.value for part in self.content]
        if isinstance(self.content, dict):
            return {key: part.value for key, part in self.content.items()}
        return self.content

    def __getitem__(self, key: object) -> "Place":
        """Returns the part with that key or index, or else an empty place on this line."""
        if isinstance(self.content, list) and isinstance(key, int) and key < len(self.content):
            return self.content[key]  # type: ignore[no-any-return]
        return self.parts.get(key) or self.holding(None)

    def holding(self, content: object) -> "Place":
        """Returns a place on the same line with other content."""
        return Place(self.file, self.line, content)

    def only(self, *keys: str) -> "Place":
        """Returns a place that takes the blame for the given keys, and for nothing else."""
        return Place(content={key: self.parts[key] for key in keys if key in self.parts})

    def locate(self, problem: str) -> str:
        if not self.file or isinstance(problem, Located):
            return problem
        return Located(self.file, self.line, problem.replace("=True", ": true"))

    def error(self, problem: str) -> InputError:
        return InputError(self.locate(problem))

    def unknown_key(self, key: str, hint: str) -> str:
        return self[key].locate(f"there is no key {key[:MAX_SHOWN_CHARACTERS]!r} here. {hint}")

    def drop_unknown(
        self,
        given: Mapping[str, Any],
        known: Collection[str],
        problems: Problems,
        synonyms: Mapping[str, str] = {},
    ) -> Mapping[str, Any]:
        """Reports the keys here that are not known, and returns `given` without them.

        It is for the mappings whose keys a higher layer declares.
        """
        unknown = [key for key in self.parts if key not in known]
        for key in unknown[: MAX_YAML_FAULTS + 1]:
            problems.add(self.unknown_key(key, guess_key(key, known, synonyms)[1]))
        return {key: given[key] for key in given if key in known} if unknown else given

    def _quoted_in(self, problem: str) -> "Place | None":
        if isinstance(self.content, str):
            return self if repr(self.content) in problem else None
        return next(filter(None, (part._quoted_in(problem) for part in self.parts.values())), None)

    def _culprit(self, problem: str) -> "Place":
        """Returns the part at fault. A check's message begins with its key, or quotes its value."""
        keyword = self.parts.get(re.split("[ :]", problem, maxsplit=1)[0], self)
        return keyword._quoted_in(problem) or keyword

    @contextmanager
    def blamed(self, problems: Problems, where: str = "") -> Iterator[Problems]:
        """Adds to `problems`, with a line, what the block raises or adds to the yielded ones."""
        caught = Problems()
        with caught.catching():
            yield caught
        for problem in caught.found:
            if not isinstance(problem, Located):
                problem = self._culprit(problem).locate(f"{where}: {problem}" if where else problem)
            problems.add(problem)
        if self.file and len(problems.found) > MAX_YAML_FAULTS:
            problems.add(self.locate(f"the checks stop here, after {MAX_YAML_FAULTS} errors."))
            raise problems.error()


NOWHERE = Place()


@dataclass(frozen=True)
class Origin:
    """The YAML file that a topology or a study was read from. Empty for one from Python."""

    whole: Place = NOWHERE
    # Where the file's relative paths start.
    folder: Path | None = None
    # Errors in parts that could not be read. They are reported with those that the checks find.
    faults: tuple[str, ...] = ()
    # By the name of a topology's or study's attribute, the place of each of its items.
    places: Mapping[str, list[Place]] = field(default_factory=dict)

    def of(self, attribute: str, index: int) -> Place:
        places = self.places.get(attribute, [])
        return places[index] if index < len(places) else NOWHERE
