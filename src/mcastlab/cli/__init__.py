"""The mcastlab command, and the same for a topology file that is run as a script."""

import argparse
import errno
import gc
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from mcastlab.errors import InputError, InputWarning, LabError, Stopped, signal_of
from mcastlab.system import streams

if TYPE_CHECKING:
    from mcastlab.spec.topology import Topology

BAD_INPUT, COULD_NOT_RUN = 2, 3
_DEBUG_VARIABLE = "MCASTLAB_DEBUG"
# Each has a module here, with `add_arguments` and `execute`.
_VERBS = {
    "run": "build a network, measure it, and write a report",
    "study": "cross topologies, modes, impairments and traffic, with repeats",
    "bench": "run the benchmarks of RFC 3918 and RFC 2544 on a network",
    "up": "build a network, and leave it up under a name",
    "ls": "list the labs that are up",
    "exec": "run a command, or a shell, on a node of a lab",
    "impair": "change a link's delay, loss or rate in a lab",
    "link": "take a link of a lab down, or bring it up",
    "capture": "write a link's packets to standard output, as pcap",
    "measure": "run trials on a lab",
    "view": "show a lab live, in a browser",
    "down": "end a lab, and draw the report of what it measured",
    "plan": "show what would be built and sent",
    "report": "draw a run's report again, or compare runs",
    "inventory": "write a starting inventory, to run a topology on physical hosts",
    "schema": "print the JSON Schema of YAML topologies or studies, for an editor",
    "images": "build the Docker images, which a run also does by itself",
    "doctor": "find out what this machine can do, by trying it",
    "guest": "run any command in a guest kernel that has multicast routing and netem",
    "completion": "print what makes a shell complete commands, labs and nodes",
    "controller": "for the Ansible roles, which call it themselves",
}


def _stop(number: int, _frame: object) -> None:
    raise Stopped(number)


def _parse(topology: "Topology | None", argv: Sequence[str]) -> argparse.Namespace:
    if topology:
        parser = argparse.ArgumentParser(
            description=f"Measures multicast on {topology.name}.", allow_abbrev=False
        )
        import_module(f"{__name__}.run").add_arguments(parser, names_topology=False)
        parser.set_defaults(verb="run", topology=topology)
        return parser.parse_args(argv)
    from mcastlab.system.environment import package_version

    description = "Measures what overlay multicast costs against native IP multicast."
    parser = argparse.ArgumentParser(prog="mcastlab", description=description)
    parser.add_argument(
        "--version", action="version", version=f"mcastlab {package_version('mcastlab')}"
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    is_completing = "_ARGCOMPLETE" in os.environ
    named = os.environ.get("COMP_LINE", "").split() if is_completing else argv[:1]
    for verb, summary in _VERBS.items():
        verb_parser = verbs.add_parser(verb, help=summary, description=summary, allow_abbrev=False)
        if verb in named:
            import_module(f"{__name__}.{verb}").add_arguments(verb_parser)
    if is_completing:
        import_module(f"{__name__}.completion").complete(parser)
    return parser.parse_args(argv)


def _say(message: object) -> None:
    try:
        print(f"mcastlab: {message}", file=sys.stderr, flush=True)
    except OSError:
        streams.discard(sys.stderr)


def _fail(status: int, message: object) -> NoReturn:
    _say(message)
    try:
        sys.stdout.flush()
    except OSError:
        # Or Python would fail again when it exits, with a status of its own.
        streams.discard(sys.stdout)
    sys.exit(status)


def _unforeseen(error: BaseException) -> str:
    if os.environ.get(_DEBUG_VARIABLE):
        traceback.print_exception(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"an unforeseen error in {Path(place.filename).name}, line {place.lineno}: {error!r}. "
        f"Finished trials are kept. {_DEBUG_VARIABLE}=1 shows more, for a bug report."
    )


def _show_input_warnings() -> None:
    show_other, said = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, InputWarning):
            show_other(message, category, *place, **more)
        elif str(message) not in said:
            said.add(str(message))
            _say(message)

    warnings.showwarning = show


def exit_with(work: Callable[[], int]) -> NoReturn:
    """Exits with the status that `work` returns, or with that of its error and a message."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    _show_input_warnings()
    if isinstance(sys.stdout, TextIOWrapper):
        # A name that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = work()
        sys.stdout.flush()
    except InputError as error:
        _fail(BAD_INPUT, error)
    except BrokenPipeError:
        streams.discard(sys.stdout)
        status = 128 + signal.SIGPIPE
    except LabError as error:
        _fail(COULD_NOT_RUN, error)
    except OSError as error:
        hint = ". Raise the limit with: ulimit -n" if error.errno == errno.EMFILE else ""
        _fail(COULD_NOT_RUN, f"{error}{hint}")
    except KeyboardInterrupt as stop:
        _fail(128 + signal_of(stop), "interrupted.")
    except (Exception, SystemExit) as error:
        # Python's own status for these is 1, which means a missed threshold. argparse's are right.
        if isinstance(error, SystemExit) and error.code in (None, 0, BAD_INPUT):
            raise
        _fail(COULD_NOT_RUN, _unforeseen(error))
    sys.exit(status)


def main(topology: "Topology | None" = None, argv: Sequence[str] | None = None) -> NoReturn:
    """Runs the command line and exits. Given a topology, it acts as `mcastlab run` on that."""

    def execute() -> int:
        # What the imports make stays until the end, so the collector would search it in vain.
        gc.disable()
        try:
            arguments = _parse(topology, sys.argv[1:] if argv is None else argv)
        finally:
            gc.freeze()
            gc.enable()
        return int(import_module(f"{__name__}.{arguments.verb}").execute(arguments))

    exit_with(execute)
