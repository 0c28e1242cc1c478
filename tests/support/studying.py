"""Small studies, and how far one has come."""

from contextlib import suppress
from pathlib import Path

from helpers import stored

ROWS = '[{"payload": 64, "pps": 1000, "count": 200}, {"payload": 64, "pps": 2000, "count": 400}]'


def write_study(settings):
    Path("s.py").write_text(f'from mcastlab import Study\nstudy = Study("mine", {settings})\n')
    return "s.py"


def finished():
    with suppress(FileNotFoundError):
        return stored("run")["trials"]
    return []
