"""mcastlab exec"""

import argparse
import os

from mcastlab.cli.lab_name import add_node
from mcastlab.control import streams
from mcastlab.control.client import LabClient, working_folder
from mcastlab.system import programs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="default: a shell"
    )


def execute(arguments: argparse.Namespace) -> int:
    size = streams.terminal_size()
    with LabClient(arguments.lab).asking(
        "execute",
        node=arguments.node,
        argv=arguments.command[arguments.command[:1] == ["--"] :],
        folder=working_folder(),
        variables=programs.environment(),
        size=size,
        errors_to_terminal=os.isatty(2),
    ) as connection:
        return streams.relay(connection, has_terminal=bool(size))
