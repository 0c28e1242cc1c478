"""mcastlab report"""

import argparse
from collections import Counter
from pathlib import Path

from mcastlab.errors import InputError, Problems
from mcastlab.report.page import report_files, save_report
from mcastlab.results import Results
from mcastlab.results.folder import REPORT_NAME, new_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="DIR", help="a folder that a run wrote"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="default: a single run's own folder, else a new one under reports/",
    )
    parser.add_argument(
        "--plot",
        action="append",
        default=[],
        metavar="QUANTITY:AXIS",
        help="also draw this, such as latency_p99:group_size, or loss@rx1:link_loss for one "
        "receiver; repeatable. The names are those of tables/means.csv",
    )
    parser.add_argument(
        "--all-figures",
        action="store_true",
        help="draw every scenario, traffic and receiver, however many there are",
    )


def execute(arguments: argparse.Namespace) -> int:
    folders = {path: (path.parent if path.is_file() else path).resolve() for path in arguments.runs}
    uses = Counter(folder.name for folder in folders.values())
    problems, runs = Problems(), {}
    for path, folder in folders.items():
        with problems.catching():
            name = folder.name if uses[folder.name] == 1 else str(path)
            runs[name] = results = Results.read(path)
            if not results.trials:
                raise InputError(f"{path} holds no finished trial.")
    problems.raise_if_any()
    own = next(iter(folders.values())) if len(runs) == 1 else None
    out = arguments.out or own
    if out and out.resolve() != own and (out / "results.json").exists():
        raise InputError(
            f"{out} holds a run, whose own report is never overwritten. Choose another folder."
        )
    # First, so that a wrong --plot leaves no empty folder behind.
    files = report_files(runs, arguments.plot, all_figures=arguments.all_figures)
    out = out or new_folder("comparison")
    save_report(files, out)
    print(f"Report: {(out / REPORT_NAME).absolute()}")
    return 0
