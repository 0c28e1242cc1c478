"""Runs feed.py on a lab's nodes."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

FEED = [sys.executable, "-I", "-S", str(Path(__file__).with_name("feed.py"))]


def feed(role, *groups, **options):
    return [*FEED, role, *groups, *(f"--{name}={value}" for name, value in options.items())]


def send(lab, *groups, node="tx", **options):
    lab[node].run(feed("send", *groups, **options), check=True, timeout=120)


@contextmanager
def playing(node, *groups, **options):
    """Yields a list, which has the numbers that the program got once the block has ended."""
    got = []
    with node.popen(feed("play", *groups, **options), stdout=subprocess.PIPE, text=True) as player:
        try:
            assert player.stdout.readline() == "joined\n"
            yield got
        finally:
            player.terminate()
        got += json.loads(player.stdout.read().splitlines()[-1])
