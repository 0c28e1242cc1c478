"""mcastlab run"""

import argparse

from mcastlab.cli.job import carry_out
from mcastlab.cli.options import add_arguments as add_arguments
from mcastlab.cli.options import make_request


def execute(arguments: argparse.Namespace) -> int:
    request = make_request(arguments)
    return carry_out(request.experiment, request.settings)
