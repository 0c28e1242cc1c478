"""mcastlab guest"""

import argparse
import sys
from pathlib import Path

from mcastlab.backends.guest.machine import boot
from mcastlab.errors import InputError
from mcastlab.results.folder import make_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the one folder of the host's that it may write to"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise InputError("name a command, such as: mcastlab guest python my_test.py")
    if arguments.out:
        make_folders(arguments.out)
    with boot(arguments.out, lambda message: print(message, file=sys.stderr)) as guest:
        return guest.run(command)
