import csv
import gzip
import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from mcastlab import load
from mcastlab.system.environment import is_emulated_cpu

ROOT = Path(__file__).parents[2]
FROZEN = ROOT / "tests" / "frozen" / "format_1"
BIN = Path(sys.executable).parent
FIVE = ["chain_a", "chain_b", "chain_c", "tree_d", "tree_e"]
MODES = ["native", "overlay", "unicast"]
# Gentle enough for a busy runner, or for an emulated CPU.
PPS = 200 if is_emulated_cpu() else 2000
SUDO_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SHORT = ["--pps", "1000", "--count", "100"]


def cli(*arguments, **options):
    argv = [BIN / "mcastlab", *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=280, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def stored(folder):
    return json.loads(Path(folder, "results.json").read_text())


def recorded_seqs(path):
    with gzip.open(path, "rt") as file:
        return [int(row["seq"]) for row in csv.DictReader(file)]


def losses(trial):
    return {receiver.name: receiver.lost for receiver in trial.receivers}


def causes(trial):
    return {(finding.cause, finding.node, finding.towards) for finding in trial.diagnosis}


def warning_codes(trial):
    return {warning.code for warning in trial.warnings}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def binomial_bounds(count, chance, spread=1):
    """Six standard deviations, widened by `spread` where outcomes are not independent."""
    margin = 6 * spread * math.sqrt(count * chance * (1 - chance)) + 1
    return count * chance - margin, count * chance + margin


@contextmanager
def planted(node, *rules, family="ip", hook="prerouting", device=None):
    """nftables rules on a node. Yields a function that reads their counters."""
    where = f'{hook} device "{device}"' if device else hook
    body = "\n".join(rules)
    table = f"table {family} planted {{\nchain c {{\ntype filter hook {where} priority -400\n{body}\n}}\n}}\n"
    done = node.run(["nft", "-f", "-"], input=table)
    assert done.returncode == 0, done.stderr

    def counters():
        listing = json.loads(node.run(["nft", "-j", "list", "table", family, "planted"]).stdout)
        steps = [
            step for item in listing["nftables"] if "rule" in item for step in item["rule"]["expr"]
        ]
        return [step["counter"]["packets"] for step in steps if "counter" in step]

    try:
        yield counters
    finally:
        node.run(["nft", "delete", "table", family, "planted"], check=True)


def pick(found, **wanted):
    picked = {name: found[name] for name in wanted}
    assert picked == wanted, picked


def tagged_processes(tag):
    """The pids and names of the processes that inherited an environment variable with this value."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            if tag.encode() in Path(f"/proc/{pid}/environ").read_bytes():
                found[int(pid)] = Path(f"/proc/{pid}/comm").read_text().strip()
    return found


def relay_status(node):
    """`None` while no relay answers there."""
    return json.loads(node.run(["mcastrelay", "status", "--json"]).stdout or "null")


def call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def docker(*arguments):
    return call("docker", *arguments)


def copy_checkout(target):
    """Building in the checkout itself would leave root's files there."""
    names = call("git", "-c", "safe.directory=*", "ls-files", "-co", "--exclude-standard", cwd=ROOT)
    target.mkdir()
    call(
        "cp",
        "--parents",
        "--no-dereference",
        # By these, cargo knows that it has compiled the files before.
        "--preserve=timestamps",
        *(line for line in names.splitlines() if (ROOT / line).exists()),
        target.absolute(),
        cwd=ROOT,
    )
    return target


def with_events(name, *events):
    net = load(name)
    for event in events:
        net.at(*event)
    return net


def analyze(*arguments):
    return subprocess.run(
        [BIN / "mcastperf", "analyze", *arguments, "--json"], capture_output=True, text=True
    )


def assert_accounted_for(trial):
    """Each receiver's findings add up to its loss, and none is unexplained."""
    explained = {
        name: sum(finding.packets for finding in trial.diagnosis if name in finding.receivers)
        for name in losses(trial)
    }
    assert explained == losses(trial), trial.diagnosis
    assert [finding for finding in trial.diagnosis if finding.cause == "unknown"] == []


@contextmanager
def once_packets_flow(lab, change, receiver="rx2"):
    """Calls `change` from another thread, when 50 more packets have reached the receiver."""
    counter = lab[receiver].path(f"/sys/class/net/{receiver}-eth0/statistics/rx_packets")
    start = int(counter.read_text())
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(
            lambda: wait_for(lambda: int(counter.read_text()) > start + 50) and change()
        )
        yield
        done.result()
