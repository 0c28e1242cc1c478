"""The public interface is what the manual shows, so each name there must exist."""

import argparse
import ast
import dataclasses
import inspect
import re
from functools import cache
from importlib import import_module

import manual
import pytest
from helpers import BIN, FROZEN, ROOT, call

import mcastlab
from mcastlab import Lab, Peers, Results, Study, Topology, cli, testing
from mcastlab.analysis.scenarios import scenarios
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.control.attached import AttachedLab
from mcastlab.report.export.summary_csv import SummaryTable
from mcastlab.report.export.tidy_tables import mean_rows
from mcastlab.spec.catalog import shipped_folder

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Its functions are fields, which only an instance has.
PEERS = Peers(**{field.name: lambda a, b: None for field in dataclasses.fields(Peers)})
# By the names that the manual gives their objects.
OWNERS = {"lab": Lab, "net": Topology, "study": Study, "peers": PEERS}
OWNERS |= {owner.__name__: owner for owner in (Lab, Topology, Study, Results)}
CALLABLES = (mcastlab, testing, Lab, Topology, Study, PEERS, LiveNode, AttachedLab)
FLAGS_OF_OTHER_PROGRAMS = {
    # Docker's, apt's, pip's, and those of the project's scripts.
    *("--build", "--privileged", "--no-install-recommends", "--no-compile", "--dev", "--renew"),
    # iperf3's.
    *("--bidir", "--bitrate", "--blockcount", "--bytes", "--client", "--daemon", "--debug"),
    *("--json-stream", "--logfile", "--omit", "--one-off", "--path", "--reverse", "--server"),
    *("--size", "--udp"),
}
_FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)


def spans(text):
    return re.findall(r"`([^`\n]+)`", _FENCED.sub("", text))


def first_cells(text):
    return spans("\n".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE)))


def parsed_call(span):
    """A call as prose shows it, with `...`, `*names`, `**options` and keywords without a value."""
    code = re.sub(r"(, )?(\.\.\.|\*+\w+)(?=[,)])", "", re.sub(r"=(\.\.\.)?(?=[,)])", "=_", span))
    try:
        found = ast.parse(code.replace("(, ", "("), mode="eval").body
    except SyntaxError:
        return None
    return found if isinstance(found, ast.Call) else None


def functions_for(name, owners):
    """Returns what a call may mean, or `None` if it is on an object of unknown type."""
    match name:
        case ast.Name(word):
            found = [getattr(owner, word, None) for owner in owners]
        case ast.Attribute(ast.Name(owner), word) if owner in OWNERS:
            found = [getattr(OWNERS[owner], word, None)]
        case _:
            return None
    return list(filter(callable, found))


def takes(function, shown, *, shows_defaults=False):
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    given = {keyword.arg: keyword.value for keyword in shown.keywords if keyword.arg}
    if given.keys() - parameters.keys() and not takes_any:
        return False
    # `None` in the code stands for a default that is filled in later.
    return not shows_defaults or all(
        parameters[name].default in (None, value.value)
        for name, value in given.items()
        if name in parameters and isinstance(value, ast.Constant)
    )


def wrong_calls_in_prose(text):
    """A call in a table's first column is a signature, with its defaults."""
    signatures = first_cells(text)
    for span in spans(text):
        shown = parsed_call(span)
        meant = shown and functions_for(shown.func, CALLABLES)
        if meant is not None and not any(
            takes(function, shown, shows_defaults=span in signatures) for function in meant
        ):
            yield span


def wrong_names_in_python(code):
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.ImportFrom(module, names) if module.startswith("mcastlab"):
                yield from (
                    alias.name for alias in names if not hasattr(import_module(module), alias.name)
                )
            case ast.Call(ast.Name(word)) if word not in (*mcastlab.__all__, *dir(testing)):
                pass
            case ast.Call(name) if (meant := functions_for(name, CALLABLES[:2])) is not None:
                if not any(takes(function, node) for function in meant):
                    yield ast.unparse(node)


def python_of(text):
    for step in manual.steps(text):
        if isinstance(step, manual.Script) or (
            isinstance(step, manual.File) and step.name.endswith(".py")
        ):
            yield step.text


@cache
def known_flags():
    flags = set()
    for verb in cli._VERBS:
        parser = argparse.ArgumentParser()
        import_module(f"mcastlab.cli.{verb}").add_arguments(parser)
        flags |= parser._option_string_actions.keys()
    for program in (BIN / "mcastperf", BIN / "mcastrelay", BIN / "mcastwire"):
        text = call(program, "--help")
        listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
        for command in set(re.findall(r"^  ([a-z-]+)", listed, re.MULTILINE)) - {"help"}:
            text += call(program, command, "--help")
        flags |= set(re.findall(r"--[a-z][\w-]*", text))
    return flags


def unknown_flags(text):
    shown = {flag for span in spans(text) for flag in re.findall(r"^--[a-z][\w-]*", span)}
    own = set(re.findall(r'add_argument\("(--[\w-]+)', text))
    return sorted(shown - own - known_flags() - FLAGS_OF_OTHER_PROGRAMS)


def faults(text):
    return [
        *wrong_calls_in_prose(text),
        *(name for code in python_of(text) for name in wrong_names_in_python(code)),
        *unknown_flags(text),
    ]


def test_each_import_call_keyword_default_and_flag_of_the_manual_exists():
    assert {page.name: found for page in PAGES if (found := faults(page.read_text()))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "`lab.mesure()`",
        "`setle()`",
        "`measure(payload=, rate=)`",
        "| `router(name, peer=False)` | A router |",
        "`--max-los 1%`",
        "```python\nfrom mcastlab import Labs\n```",
        "```python\nnet.lnk(a, b)\n```",
        "```python\n# net.py\nTopology('a', routng='delay')\n```",
    ],
)
def test_a_wrong_name_is_found(text):
    assert len(faults(text)) == 1


def test_the_librarys_members_exist():
    page = (ROOT / "docs/library.md").read_text()
    members = page[page.index("| Member |") : page.index("## Nodes")]
    shown = {span for span in first_cells(members) if span.isidentifier()}
    assert len(shown) > 5
    assert shown - set(dir(Lab("chain_a"))) == set()


def test_each_stored_field_of_the_manual_exists():
    schema = Results.model_json_schema()
    models = (schema, *schema["$defs"].values())
    stored = {name for model in models for name in model.get("properties", ())}
    shown = set(first_cells((ROOT / "docs/results.md").read_text().partition("## results.json")[2]))
    assert len(shown) > 50
    assert shown - stored == set()


def test_each_csv_column_of_the_manual_exists():
    table = (ROOT / "docs/report.md").read_text().partition("| Of | Columns |")[2].split("\n\n")[0]
    shown = {span for span in spans(table) if span.isidentifier()}
    summary = SummaryTable((frozen := Results.read(FROZEN)).plans).columns
    means = next(mean_rows(scenarios({"run": frozen}))).keys()
    assert (len(shown) > 20, len(summary)) == (True, len(set(summary)))
    assert shown - set(summary) == {"recover_ms", "reroute_ms"}
    assert shown - means == {"recover_s", "reroute_s"}


def test_each_playbook_of_the_manual_is_shipped():
    shown = {
        name for page in PAGES for name in re.findall(r"playbooks/(\w+\.yml)", page.read_text())
    }
    assert set() < shown <= {path.name for path in shipped_folder("playbooks").glob("*.yml")}
