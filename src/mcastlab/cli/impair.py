"""mcastlab impair"""

import argparse

from mcastlab.cli.console import Terminal
from mcastlab.cli.impairment_options import add_impairment_arguments
from mcastlab.cli.lab_name import add_link
from mcastlab.control.client import LabClient
from mcastlab.errors import InputError
from mcastlab.spec.impairment import SETTINGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_link(parser)
    parser.add_argument("--one-way", action="store_true", help="only from A to B")
    parser.add_argument("--clear", action="store_true", help="remove what is not named")
    add_impairment_arguments(parser.add_argument_group("impairments", "what is not named is kept"))


def execute(arguments: argparse.Namespace) -> int:
    given = {name: getattr(arguments, name) for name in SETTINGS}
    settings = {name: text for name, text in given.items() if arguments.clear or text is not None}
    if not settings:
        raise InputError("name an impairment, such as --loss 5%, or --clear.")
    client, ends = LabClient(arguments.lab), (arguments.one, arguments.other)
    keywords = {"one_way": arguments.one_way, **settings}
    client.call("impair", ends, keywords, notice=Terminal().notice)
    print(client.ask("describe_link", ends=ends))
    return 0
