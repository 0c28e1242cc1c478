"""mcastlab images"""

import argparse

from mcastlab.backends.emulator.docker import base_image, engine, images
from mcastlab.cli.console import Terminal
from mcastlab.errors import choose

_NAMES = [*images.NODE_IMAGES, images.LAB_IMAGE, "base"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="IMAGE",
        help=f"any of {', '.join(_NAMES)} (default: the first three)",
    )
    parser.add_argument(
        "--base",
        metavar="IMAGE",
        help=f"the Debian to build on (default: ${base_image.VARIABLE}, else {base_image.STANDARD})",
    )


def execute(arguments: argparse.Namespace) -> int:
    names = [choose("an image", name, _NAMES) for name in arguments.names or images.NODE_IMAGES]
    engine.version()
    terminal = Terminal()
    for name in names:
        if name == "base":
            tag = base_image.find_base(arguments.base, terminal.status)
        elif name == images.LAB_IMAGE:
            tag = images.lab_image(terminal.status, arguments.base)
        else:
            tag = images.node_image(name, terminal.status, arguments.base)
        terminal.print(f"{tag:32}{engine.inspect_image(tag)['Size'] / 1e6:6.0f} MB")
    return 0
