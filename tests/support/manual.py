"""The README and the tutorials, as the steps that a reader takes. docs/tests.md has the rules."""

import re
from dataclasses import dataclass

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/tutorials/*.md"))]
# What the tests do not run as it is written: why, and the test that covers it.
NOT_RUN = {
    "sudo scripts/quickstart": (
        "It installs packages. The test runs scripts/setup in a bare Debian, and then the same run.",
        "tests/system/test_compose.py::test_compose_up_runs_tree_e_and_passes_on_the_status",
    ),
    "sudo scripts/setup": (
        "It installs packages.",
        "tests/system/test_compose.py::test_compose_up_runs_tree_e_and_passes_on_the_status",
    ),
    'sudo ln -s "$PWD/.venv/bin/mcastlab" /usr/local/bin/': (
        "It changes the machine. Commands run through such a link in a folder of the test's.",
        "tests/lab/test_manual.py::test_a_reader_sees_what_the_page_shows",
    ),
    ". .venv/bin/activate": (
        "Each command has a shell of its own, with that folder on its PATH.",
        "tests/lab/test_manual.py::test_a_reader_sees_what_the_page_shows",
    ),
    "sudo mcastlab run tv.yml --mode native --router frr --timers 4s --pps 100 --duration 10s": (
        "It may boot a guest, for minutes.",
        "tests/unit/project/test_manual.py::test_the_command_line_takes_every_command_of_the_manual",
    ),
    ".github/workflows/multicast.yml": (
        "It needs GitHub.",
        "tests/unit/project/test_manual.py::test_the_tutorials_workflow_fits_githubs_schema",
    ),
}
STATUS_QUERY = "echo $?"
_PARTS = re.compile(
    r"^(?P<fence> *(?:```+|~~~+))(?P<language>.*)\n(?P<body>(?s:.*?))^(?P=fence)$"
    r'|^!\[.*\]\((?P<copy>\S+) "(?P<source>.+)"\)$',
    re.MULTILINE,
)
_LINE = r"(?:.*\\\n)*.+"
_COMMANDS = {
    "sh": re.compile(rf"^(?P<line>{_LINE})\n", re.MULTILINE),
    "console": re.compile(rf"^\$ (?P<line>{_LINE})\n(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE),
}


@dataclass
class Command:
    line: str
    # Its output and where that stands in the page, unless the page shows none.
    shown: str | None = None
    span: tuple[int, int] | None = None

    @property
    def name(self):
        return " ".join(re.sub(r"\\\n|\s+# .*", " ", self.line).split())


@dataclass
class File:
    name: str
    text: str


@dataclass
class Script:
    text: str


@dataclass
class Picture:
    # From the page's folder; and a pattern for the file that an earlier step has written.
    copy: str
    source: str


@dataclass
class OtherBlock:
    name: str


def _commands(block):
    for found in _COMMANDS[block["language"]].finditer(block.string, *block.span("body")):
        if block["language"] == "console":
            yield Command(found["line"], found["shown"], found.span("shown"))
        else:
            yield Command(found["line"])


def steps(text):
    for part in _PARTS.finditer(text):
        if part["copy"]:
            yield Picture(part["copy"], part["source"])
        elif part["language"] == "sh" or (part["language"], part["body"][:2]) == ("console", "$ "):
            yield from _commands(part)
        elif named := re.match(r"# (\S+\.\w+)\n", part["body"]):
            yield File(named[1], part["body"])
        elif part["language"] == "python":
            yield Script(part["body"])
        else:
            yield OtherBlock(part["body"].partition("\n")[0])


def is_run(command):
    """Only these programs, so that no new line of a page changes the machine that tests it."""
    is_ours = re.match(r"(sudo )?(mcastlab|python|pytest) ", command.name)
    return command.name not in NOT_RUN and bool(is_ours or command.name == STATUS_QUERY)


def left_out(text):
    """The names of what is not run. A file is run if a command, or another file, names it."""
    found = list(steps(text))
    commands = [step for step in found if isinstance(step, Command)]
    files = [step for step in found if isinstance(step, File)]
    uses = [command.line for command in commands if is_run(command)]
    uses += [file.text.partition("\n")[2] for file in files]
    return [
        *(command.name for command in commands if not is_run(command)),
        *(file.name for file in files if not any(file.name in use for use in uses)),
        *(step.name for step in found if isinstance(step, OtherBlock)),
    ]
