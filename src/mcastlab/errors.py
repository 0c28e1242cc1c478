"""The ways in which a run ends early."""

import signal
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TypeVar

Word = TypeVar("Word", bound=str)


class InputError(ValueError):
    """What was asked for is wrong. `problems` holds every reason found."""

    def __init__(self, *problems: str) -> None:
        listed = "".join(f"\n  - {problem}" for problem in problems)
        super().__init__(
            problems[0] if len(problems) == 1 else f"{len(problems)} problems:{listed}"
        )
        self.problems = problems


class InputWarning(UserWarning):
    """A part of what was given has no effect."""


class LabError(RuntimeError):
    """The lab could not do what was asked for."""


class Located(str):
    """A problem that begins with its file and line."""

    file: str
    line: int
    text: str

    def __new__(cls, file: str, line: int, text: str) -> "Located":
        problem = super().__new__(cls, f"{file}, line {line}: {text}")
        problem.file, problem.line, problem.text = file, line, text
        return problem

    def __getnewargs__(self) -> tuple[str, int, str]:  # type: ignore[override]
        return self.file, self.line, self.text


def _position(problem: str) -> tuple[str, int]:
    return (problem.file, problem.line) if isinstance(problem, Located) else ("", 0)


class Problems:
    """Collects bad input, so that the user hears of all of it at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, problem: str) -> None:
        if problem not in self.found:
            self.found.append(problem)

    @contextmanager
    def catching(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            for problem in error.problems:
                is_named = isinstance(problem, Located) or not where
                self.add(problem if is_named else f"{where}: {problem}")

    def error(self) -> InputError:
        return InputError(*sorted(self.found, key=_position))

    def raise_if_any(self) -> None:
        if self.found:
            raise self.error()


@contextmanager
def running_users_code(subject: str) -> Iterator[None]:
    """Turns a crash in a user's function into an InputError with its file and line."""
    try:
        yield
    except (InputError, LabError):
        raise
    except (Exception, SystemExit) as error:
        # The first two frames are this generator's and its caller's.
        frames = traceback.extract_tb(error.__traceback__)[2:3]
        where = "".join(f" in {frame.filename}, line {frame.lineno}" for frame in frames)
        raise InputError(f"{subject} raised {type(error).__name__}{where}: {error}") from error


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence to append to an error about an unknown name."""
    names = list(known)
    if close := get_close_matches(str(word), names, n=1):
        return f" Did you mean {close[0]}?"
    return f" There are: {', '.join(names)}." if 0 < len(names) <= 12 else ""


def choose(what: str, value: str, known: Iterable[Word]) -> Word:
    names = list(known)
    for name in names:
        if name == value:
            return name
    raise InputError(f"{what} must be one of {', '.join(names)}, not {value!r}.")


class Stopped(KeyboardInterrupt):
    """A signal other than Ctrl-C's asked us to stop."""

    def __init__(self, number: int) -> None:
        self.number = number


def signal_of(stop: KeyboardInterrupt) -> int:
    return stop.number if isinstance(stop, Stopped) else signal.SIGINT
