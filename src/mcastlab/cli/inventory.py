"""mcastlab inventory"""

import argparse
from pathlib import Path

from mcastlab.backends.hosts.inventory import starting_file
from mcastlab.cli.network_options import add_topology_arguments, load_topology
from mcastlab.errors import InputError
from mcastlab.plan import make_plan
from mcastlab.results.folder import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_topology_arguments(parser)
    parser.add_argument(
        "--one-tester",
        action="store_true",
        help="one host plays all senders and receivers, on one clock",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="a new file, ending in .yml (default: standard output)",
    )


def execute(arguments: argparse.Namespace) -> int:
    text = starting_file(
        make_plan(load_topology(arguments)), arguments.topology, one_tester=arguments.one_tester
    )
    if arguments.out is None:
        print(text, end="")
    elif arguments.out.exists():
        raise InputError(f"{arguments.out} exists, and is not overwritten.")
    else:
        write_atomically(arguments.out, text)
    return 0
