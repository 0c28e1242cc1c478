"""mcastlab capture"""

import argparse
import os

from mcastlab.cli.lab_name import add_link
from mcastlab.control import streams
from mcastlab.control.client import LabClient
from mcastlab.errors import InputError
from mcastlab.system import programs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_link(parser)
    parser.add_argument("--count", type=int, metavar="N", help="end after that many packets")
    parser.add_argument("--filter", metavar="TEXT", help="as for tcpdump, such as 'igmp or pim'")


def execute(arguments: argparse.Namespace) -> int:
    if os.isatty(1):
        raise InputError("pcap is not text. Add > FILE, or | wireshark -k -i -, or | tcpdump -r -")
    if arguments.count is not None and arguments.count < 1:
        raise InputError(f"--count must be 1 or more, not {arguments.count}.")
    programs.require(["tcpdump"])
    words = ["-c", str(arguments.count)] if arguments.count else []
    words += ["--", arguments.filter] if arguments.filter else []
    ends = arguments.one, arguments.other
    with LabClient(arguments.lab).asking("capture", ends=ends, words=words) as connection:
        return streams.relay(connection, has_input=False)
