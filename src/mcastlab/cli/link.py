"""mcastlab link"""

import argparse

from mcastlab.cli.lab_name import add_link
from mcastlab.control.client import LabClient


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_link(parser)
    parser.add_argument("state", choices=("down", "up"))


def execute(arguments: argparse.Namespace) -> int:
    client, ends = LabClient(arguments.lab), (arguments.one, arguments.other)
    client.call(f"link_{arguments.state}", ends, {})
    print(client.ask("describe_link", ends=ends))
    return 0
