"""Takes the steps of a page as its reader would, in the current folder."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import manual
from helpers import BIN, ROOT, SUDO_PATH

from mcastlab import Results

ATTEMPTS = 4
# To a plain pipe the lab would also write lines of progress, as many as the machine is slow.
TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "100"}


def _on_screen(written):
    """What stays on a terminal: no colours, and no line that was written over."""
    lines = re.sub(r"\x1b\[[\d;]*[mK]", "", written.decode()).removesuffix("\n").split("\n")
    return "".join(line.rpartition("\r")[2].rstrip() + "\n" for line in lines)


@dataclass
class Outcome:
    status: int
    output: str
    # The run folder that the command made.
    folder: Path | None

    @property
    def results(self):
        return self.folder and Results.read(self.folder)

    def is_void(self, *, needs_timings):
        """Whether the machine limited a trial. What the trial found plays no part."""
        trials = self.results.trials if self.results else []
        return ") is not valid:" in self.output or not all(
            trial.is_sound if needs_timings else trial.valid for trial in trials
        )


class Reader:
    def __init__(self, page, links, *, needs_timings):
        """`links` is an empty folder, which stands in for /usr/local/bin."""
        self.page, self._text, self._needs_timings = page, page.read_text(), needs_timings
        self.commands, self.script_outputs, self._pictures = [], [], {}
        (links / "mcastlab").symlink_to(BIN / "mcastlab")
        self._sudo = f'sudo() {{ env PATH={shlex.quote(str(links))}:{SUDO_PATH} "$@"; }}'
        if page.parent == ROOT:
            Path("topologies").symlink_to(ROOT / "topologies")

    def _run(self, line):
        before = set(Path().rglob("results.json"))
        last_status = self.commands[-1][1].status if self.commands else 0
        done = subprocess.run(
            ["bash", "-c", f"{self._sudo}; (exit {last_status}); {line}"],
            env=os.environ | TERMINAL | {"PATH": f"{BIN}:{SUDO_PATH}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=200,
        )
        made = set(Path().rglob("results.json")) - before
        return Outcome(
            done.returncode, _on_screen(done.stdout), made.pop().parent if made else None
        )

    def _run_until_valid(self, line):
        for attempt in range(1, ATTEMPTS + 1):
            outcome = self._run(line)
            if not outcome.is_void(needs_timings=self._needs_timings):
                return outcome
            # The last one stays, to show that the lab voided it.
            if outcome.folder and attempt < ATTEMPTS:
                shutil.rmtree(outcome.folder)
        raise AssertionError(f"the machine limited every attempt at {line}\n{outcome.output}")

    def follow(self):
        for step in manual.steps(self._text):
            match step:
                case manual.File(name, text) if name not in manual.NOT_RUN:
                    Path(name).write_text(text)
                case manual.Command(line) if manual.is_run(step):
                    # Those that show no output are long, so they get one attempt.
                    outcome = self._run_until_valid(line) if step.span else self._run(line)
                    self.commands.append((step, outcome))
                case manual.Script(text):
                    outcome = self._run(shlex.join(["python", "-c", text]))
                    assert outcome.status == 0, outcome.output
                    self.script_outputs.append(outcome.output)
                case manual.Picture(copy, source):
                    found = list(Path().glob(source))
                    assert len(found) == 1, f"{source} is one of {list(Path().rglob('*.svg'))}"
                    self._pictures[self.page.parent / copy] = found[0]

    def outcome(self, words):
        (found,) = (outcome for command, outcome in self.commands if words in command.name)
        return found

    def renew_page(self):
        text = self._text
        for command, outcome in reversed(self.commands):
            if command.span:
                start, end = command.span
                text = text[:start] + outcome.output + text[end:]
        self.page.write_text(text)
        for copy, source in self._pictures.items():
            copy.write_bytes(source.read_bytes())
