"""Whether the output that a page shows is still that of the product, figures apart."""

import io
import re
from difflib import SequenceMatcher

from rich.console import Console
from rich.text import Text

from mcastlab.report.text.terminal import summary, trial_line
from mcastlab.results.parts import REMARKS

# What differs from run to run: a path, anything with a digit, its unit, and whether a count is exact.
_FIGURE = re.compile(r"(?<!\S)/\S+|\S*\d\S*|\b(?:µs|ms|s|[kMG]?bit/s|about)\b|[^\w\s]")
# A packet that is under way as routes change may be last seen at any node.
_LOSS_TO_AN_EVENT = re.compile(r"^ +\S+: (.* at \S+ s) \(\S+ packets?\)\.$")
# What differs from kernel to kernel.
_SUBSTITUTE = " is the substitute for "
# A program that the machine holds up falls silent.
_ON_ANY_MACHINE = set(REMARKS) - {"source_silent"}
# A sentence of this many words may differ in a few, as it says "higher" or "lower" by its figures.
_LONG, _LEAST_ALIKE = 12, 0.7


def _shape(line):
    return tuple(_FIGURE.sub(" ", _LOSS_TO_AN_EVENT.sub(r"\1", line)).split())


def _shapes(text):
    lines = (line for line in text.splitlines() if _SUBSTITUTE not in line)
    return {shape: line for line in lines if (shape := _shape(line))}


def _on_a_quiet_machine(results):
    """The trials and their summary, had all timings been valid. Beside other tests they seldom are."""
    results = results.model_copy(deep=True)
    for trial in results.trials:
        trial.timing_valid = True
        trial.warnings = [warning for warning in trial.warnings if warning.code in _ON_ANY_MACHINE]
    console = Console(file=io.StringIO(), width=100, markup=False, emoji=False)
    for part in (*map(trial_line, results.trials), *summary(results)):
        console.print(part, soft_wrap=isinstance(part, str | Text))
    return console.file.getvalue()


def _is_among(shape, others):
    if len(shape) < _LONG:
        return shape in others
    return any(SequenceMatcher(None, shape, other).ratio() >= _LEAST_ALIKE for other in others)


def differences(shown, output, results=None):
    """The shown lines that were not printed, and the printed ones that the page lacks."""
    on_page, printed = _shapes(shown), _shapes(output)
    wanted = _shapes(_on_a_quiet_machine(results)) if results else printed
    return [
        *(f"- {line}" for shape, line in on_page.items() if not _is_among(shape, printed | wanted)),
        *(f"+ {line}" for shape, line in wanted.items() if not _is_among(shape, on_page)),
    ]
