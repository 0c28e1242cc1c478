"""Progress and messages on the terminal."""

import sys
import time

from rich.console import Console, RenderableType
from rich.text import Text

from mcastlab.system import streams

_CLEAR_LINE = "\r\x1b[K"
# In a log, a line this often shows that a long wait is no hang.
_LOG_INTERVAL_S = 5.0


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Drops further output. rich would exit with status 1, in the middle of the run."""
        streams.discard(sys.stdout)
        self.quiet = True


class Terminal:
    """Draws only when it is told something. An animation would take CPU time from the trials."""

    def __init__(self) -> None:
        self._console = _Console(highlight=False, markup=False, emoji=False)
        self._is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._status = ""
        self._printed_at = time.monotonic()

    def status(self, message: str) -> None:
        """Shows what is going on, until the next thing is shown."""
        if not self._is_live:
            if time.monotonic() - self._printed_at >= _LOG_INTERVAL_S:
                self.print(f"     {message}")
        elif message != self._status:
            self._status = message
            with streams.if_anyone_reads(sys.stdout):
                sys.stdout.write(_CLEAR_LINE + message[: self._console.width - 1])

    def print(self, content: RenderableType, style: str | None = None) -> None:
        self.clear()
        self._console.print(content, style=style, soft_wrap=isinstance(content, str | Text))
        self._printed_at = time.monotonic()

    def notice(self, message: str) -> None:
        self.print(message, "yellow")

    def clear(self) -> None:
        if self._status:
            self.status("")

    def variables(self) -> dict[str, str]:
        """Returns the environment in which a program that writes to us through a pipe draws as we do."""
        return {"FORCE_COLOR": "1", "COLUMNS": str(self._console.width)} if self._is_live else {}
