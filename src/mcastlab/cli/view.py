"""mcastlab view"""

import argparse
import sys
from typing import NoReturn

from mcastlab.cli.lab_name import add_lab_name
from mcastlab.errors import InputError
from mcastlab.lab import Lab
from mcastlab.view.server import serve

_MOST_PORT = 65_535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_lab_name(parser)
    parser.add_argument(
        "--port", type=int, default=0, metavar="N", help="on 127.0.0.1 (default: a free one)"
    )


def _announce(url: str) -> None:
    print(url, flush=True)
    print("Open that in a browser. Ctrl-C ends the view, and leaves the lab up.", file=sys.stderr)


def execute(arguments: argparse.Namespace) -> NoReturn:
    if not 0 <= arguments.port <= _MOST_PORT:
        raise InputError(f"--port must be from 1 to {_MOST_PORT}, not {arguments.port}.")
    with Lab.attach(arguments.lab) as lab:
        serve(lab.plan, lab.snapshot, title=arguments.lab, port=arguments.port, announce=_announce)
