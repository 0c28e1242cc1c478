"""Bringing networks up and down, beside bare Mininet. Run: sudo .venv/bin/python benchmarks/bring_up.py"""

import json
import os
import resource
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path
from statistics import median

from mcastlab import Lab, Topology, load
from mcastlab.backends.emulator.holder import Holder
from mcastlab.spec.modes import MODES

ROUNDS = 3
GRAPHS = ["tree_e", "chain:25", "chain:100", "chain:250", "tree:5,2", "tree:8,2", "backbone"]


def make(graph: str) -> Topology:
    if graph != "backbone":
        return load(graph)
    # 100 routers, each with a host, and a delay on every link between them.
    return Topology.from_graph(files("topohub") / "data/gabriel/100/0.json", sender=0)


def memory_mib(pids: list[int]) -> float:
    """Proportional set size, which counts shared pages once."""
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.split("Pss:")[1].split()[0]) for text in texts) / 1024


def time_bare(graph: str) -> dict[str, float]:
    """Times bare Mininet on the plan's nodes and links, with no routes and no forwarders."""
    from mininet.net import Mininet

    topology = make(graph)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
    # Or it would change the host's sysctls.
    Mininet.inited = True
    start = time.perf_counter()
    net = Mininet(controller=None)
    for node in topology.nodes:
        net.addHost(node.name)
    for one, other in topology.links:
        net.addLink(one, other)
    net.start()
    up = time.perf_counter()
    net.stop()
    return {"up": up - start, "down": time.perf_counter() - up}


def time_lab(graph: str, mode: str) -> dict[str, float]:
    """Times the lab from planning until a probe has reached every receiver."""
    topology, before = make(graph), memory_mib([os.getpid()])
    start = time.perf_counter()
    lab = Lab(topology, MODES[MODES.index(mode)], announce=lambda message: None).start()
    up = time.perf_counter() - start
    nodes = [lab[name] for name in lab.plan.nodes]
    pids = [node.pid for node in nodes] + [
        daemon.process.pid for node in nodes for daemon in node.daemons
    ]
    memory = memory_mib([os.getpid(), *pids]) - before
    start = time.perf_counter()
    lab.close()
    return {"up": up, "down": time.perf_counter() - start, "memory": memory}


def in_new_process(graph: str, mode: str) -> dict[str, float]:
    """Times one side in a holder, so that bare Mininet cannot leave anything behind either."""
    holder = Holder()
    holder.start()
    try:
        child = holder.spawn([sys.executable, __file__, graph, mode], None, stdout=subprocess.PIPE)
        figures: dict[str, float] = json.loads(child.communicate(timeout=600)[0])
    finally:
        holder.close()
    # The kernel frees namespaces in the background, which would slow the next round.
    time.sleep(1 + figures["up"] / 4)
    return figures


def main(graphs: list[str]) -> None:
    print("graph      nodes  mode      up s  × Mininet  down s  × Mininet  ms/node  MiB/node")
    for graph in graphs:
        nodes, modes = len(make(graph).nodes), ("bare", "native", "overlay")
        rounds = [{mode: in_new_process(graph, mode) for mode in modes} for _ in range(ROUNDS)]
        typical = {
            mode: {key: median(round[mode][key] for round in rounds) for key in rounds[0][mode]}
            for mode in modes
        }
        bare = typical["bare"]
        for mode, medians in typical.items():
            memory = f"{medians['memory'] / nodes:9.2f}" if "memory" in medians else ""
            print(
                f"{graph:10} {nodes:5}  {mode:7} {medians['up']:6.2f} "
                f"{medians['up'] / bare['up']:10.2f} {medians['down']:7.3f} "
                f"{medians['down'] / bare['down']:10.3f} {medians['up'] / nodes * 1e3:8.1f} {memory}",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        main(sys.argv[1:] or GRAPHS)
    else:
        print(
            json.dumps(time_bare(sys.argv[1]) if sys.argv[2] == "bare" else time_lab(*sys.argv[1:]))
        )
