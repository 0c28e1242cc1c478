"""mcastperf's server and its clients, as users start them, on a lab's nodes."""

import csv
import json
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import wait_for

from mcastlab.system import programs

PORT = 7703


@contextmanager
def serving(lab, *arguments, node="rx2", shift=None):
    env = programs.environment() | ({"MCASTPERF_CLOCK_SHIFT": shift} if shift else {})
    with (
        Path(f"{node}.log").open("w") as log,
        lab[node].popen(
            ["mcastperf", "server", *arguments], stdout=log, stderr=log, env=env
        ) as server,
    ):
        try:
            wait_for(lambda: "listening" in Path(log.name).read_text())
            yield server
        finally:
            server.kill()


@contextmanager
def impaired(lab, **settings):
    lab.impair("p1", "p2", **settings)
    try:
        yield
    finally:
        lab.impair("p1", "p2", **dict.fromkeys(settings.keys() - {"one_way"}))


def argv(lab, line):
    names = {name: lab[name].address for name in ("tx", "rx2", "rx3")}
    return [
        "mcastperf",
        *line.format(**names, rx2_6=lab.plan.address("rx2", like="::")).split(),
        "--json",
    ]


def run(lab, line, status=0):
    done = lab["tx"].run(argv(lab, line), timeout=200)
    assert done.returncode == status, done.stdout[-500:] + done.stderr
    results = [json.loads(line, parse_constant=pytest.fail) for line in done.stdout.splitlines()]
    return done.stderr if status > 1 else results[0] if len(results) == 1 else results


def rows(name):
    with Path(name).open() as file:
        return list(csv.DictReader(file))


def connected(lab):
    made = lab["tx"].in_network(socket.socket)
    made.settimeout(30)
    made.connect((lab["rx2"].address, PORT))
    return made
