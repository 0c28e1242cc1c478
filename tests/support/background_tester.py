"""Runs mcastperf in a node for as long as a block lasts."""

import subprocess
from contextlib import contextmanager


@contextmanager
def running(node, *arguments):
    with node.popen(["mcastperf", *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def sending(lab, destination, pps):
    limits = ("--pps", str(pps), "--duration", "3min", "--ttl", "16")
    return running(lab["tx"], "send", destination, *limits)
