"""How long `mcastlab report` takes, beside the release, and how much it writes.

usage: python benchmarks/report_size.py THESIS_RUN [OTHER_RUN ...]

Both versions draw the same trials, in turns: those of each run, and 32 short trials from 32
senders, which are measured first unless one of the runs has as many senders. The release's
source comes from this repository's history.
"""

import io
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from mcastlab import Lab, Results, Topology
from mcastlab.results.folder import REPORT_NAME

ROOT = Path(__file__).resolve().parent.parent
RELEASE, SENDERS = "16742b9", 32
ROUNDS = int(os.environ.get("ROUNDS", "3"))


class Drawn(NamedTuple):
    seconds: float
    cpu_seconds: float
    figure_files: int
    page_megabytes: float


def unpack_release(folder: Path) -> Path:
    command = ["git", "-C", str(ROOT), "archive", RELEASE, "src"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        # Python 3.11.2 has no filters, and 3.12 warns without one.
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    # Or its first round would pay for that.
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder / "src"


def measure_senders(folder: Path) -> Path:
    """One short trial from each sender, on a chain of four routers."""
    net = Topology("senders")
    routers = [net.router(f"p{number}") for number in range(4)]
    net.chain(*routers)
    senders = [net.sender(f"tx{number}") for number in range(SENDERS)]
    for number, sender in enumerate(senders):
        net.link(sender, routers[number % len(routers)])
    net.link(routers[0], net.receiver("rx1"))
    net.link(routers[-1], net.receiver("rx2"))
    with Lab(net, out=folder) as lab:
        for sender in senders:
            lab.measure(sender=sender, pps=500, count=100)
    return folder


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def draw(source: Path, run: Path) -> Drawn:
    """Times the whole command, with its imports."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "mcastlab", "report", str(run), "--out", out]
        start, cpu_s = time.perf_counter(), children_cpu_s()
        environment = os.environ | {"PYTHONPATH": str(source)}
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return Drawn(
            time.perf_counter() - start,
            children_cpu_s() - cpu_s,
            len(list(Path(out, "figures").glob("[0-9]*"))),
            Path(out, REPORT_NAME).stat().st_size / 1e6,
        )


def compare(run: Path, sources: dict[str, Path]) -> None:
    rounds = [{name: draw(source, run) for name, source in sources.items()} for _ in range(ROUNDS)]
    print(f"{run.name}: {len(Results.read(run).trials)} trials, median of {ROUNDS} rounds")
    for name in sources:
        drawn = Drawn(*map(median, zip(*(each[name] for each in rounds), strict=True)))
        print(
            f"  {name:8} {drawn.seconds:6.1f} s {drawn.cpu_seconds:6.1f} s of CPU "
            f"{drawn.figure_files:4.0f} figure files {drawn.page_megabytes:5.2f} MB of page"
        )
    ratios = [each["now"].seconds / each[RELEASE].seconds for each in rounds]
    print(f"  ratio {median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}", flush=True)


def main() -> None:
    if not (runs := [Path(word) for word in sys.argv[1:]]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        sources = {RELEASE: unpack_release(Path(scratch, RELEASE)), "now": ROOT / "src"}
        senders = ({each.sender for each in Results.read(run).multicast_trials} for run in runs)
        if max(map(len, senders)) < SENDERS:
            runs.append(measure_senders(Path(scratch, "senders")))
        print(f"{len(os.sched_getaffinity(0))} cores")
        for run in runs:
            compare(run, sources)


if __name__ == "__main__":
    main()
