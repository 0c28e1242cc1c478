"""mcastlab link"""

import argparse

from mcastlab.cli.lab_name import add_link, show_link
from mcastlab.control.client import Remote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_link(parser)
    parser.add_argument("state", choices=("down", "up"))


def execute(arguments: argparse.Namespace) -> int:
    remote, ends = Remote(arguments.lab), (arguments.one, arguments.other)
    remote.call(f"link_{arguments.state}", ends, {})
    show_link(remote, *ends)
    return 0
