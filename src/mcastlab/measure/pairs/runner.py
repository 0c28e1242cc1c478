"""Runs a test between a client and servers on a live network."""

import json
import math
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from typing import Any

from mcastlab.backends.impairers.links import Direction
from mcastlab.backends.node import COMMAND_TIMEOUT_S, NodeHandle
from mcastlab.backends.pipes import Conversation, listen
from mcastlab.errors import InputError
from mcastlab.measure.evaluate import validity
from mcastlab.measure.evaluate.waiting import longest_hold_s
from mcastlab.measure.observe import proc_net
from mcastlab.measure.pairs import iperf3
from mcastlab.measure.pairs.commands import IPERF3_PORT, commands
from mcastlab.measure.polling import polling
from mcastlab.measure.session.context import LabContext, Observation
from mcastlab.measure.session.reassembly import reassembling
from mcastlab.measure.session.routes import unicast_graph
from mcastlab.plan.graph import Graph
from mcastlab.plan.workload import check_pair_test
from mcastlab.results import Iperf3Trial, RequestTrial, StreamTrial, TcpTrial, UdpTrial
from mcastlab.spec import iperf3_options
from mcastlab.spec.pair_test import PairTest
from mcastlab.system import programs

AnyPairTrial = TcpTrial | UdpTrial | RequestTrial | StreamTrial | Iperf3Trial
_MODELS: dict[str, type[AnyPairTrial]] = {
    "tcp": TcpTrial,
    "udp": UdpTrial,
    "rtt": RequestTrial,
    "http": RequestTrial,
    "stream": StreamTrial,
    "iperf3": Iperf3Trial,
}
_TICK_S = 0.1
_LISTENING = "0A"
# mcastperf's status for a test in which some connections failed, and for bad input.
_SOME_FAILED, _BAD_INPUT = 1, 2


def _is_listening(node: NodeHandle, port: int) -> bool:
    rows = proc_net.rows(node, "tcp", "tcp6")
    return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTENING for row in rows)


def start_server(
    node: NodeHandle, argv: list[str], port: int, running: ExitStack, **options: Any
) -> None:
    """Starts a server that lasts as long as `running`, and returns once it listens."""
    daemon = node.start_daemon(argv, **options)
    running.callback(node.stop_daemon, daemon)
    for _ in polling(COMMAND_TIMEOUT_S, 0.005):
        if _is_listening(node, port):
            return
        daemon.check()
    raise node.failure(f"{daemon.name} does not listen")


def _outputs(client: Conversation, tick: Callable[[], None]) -> Iterator[str]:
    """Yields the text of each JSON object that a client prints. The client has its own deadlines."""
    lines: list[str] = []
    while client.lines or not client.has_ended:
        if not client.lines:
            listen([client], _TICK_S)
            tick()
            continue
        lines.append(client.lines.popleft())
        # iperf3's object takes many lines, of which only the last is not indented.
        if lines[-1].endswith("}") and lines[-1][0] in "{}":
            yield "".join(lines)
            lines = []
    status = client.process.wait()
    if status == _BAD_INPUT or (status == _SOME_FAILED and client.program == "iperf3"):
        said = [line for line in client.node.log_tail() if line.startswith(client.program)]
        raise InputError(said[-1] if said else f"{client.program} does not take these options.")
    if status not in (0, _SOME_FAILED):
        raise client.failure()


def run_pair_test(context: LabContext, test: PairTest) -> list[AnyPairTrial]:
    """Records a trial for each round."""
    check_pair_test(test, context.network.plan)

    def run_with(trial_id: str, opening: int) -> list[AnyPairTrial]:
        context.rest()
        # With the same seed, iperf3 would lose the same opening datagram again.
        context.links.reseed(f"{context.recorder.seed_for(trial_id)} {opening}")
        return _run_once(context, test, trial_id)

    return context.retrying(
        lambda: iperf3.until_opened(partial(run_with, context.recorder.next_id()))
    )


def _unicast_path(context: LabContext, source: str, target: str) -> list[str]:
    """Returns the path that unicast takes now, or the planned one while there is none."""
    plan = context.network.plan
    now = unicast_graph(context, like=plan.groups[0]).path(source, target)
    return now or Graph.of(plan).path(source, target)


def _round_trips(context: LabContext, test: PairTest) -> list[list[Direction]]:
    """Returns, for each server, the links that lead there and back."""
    return [
        [
            *pairwise(_unicast_path(context, test.client, server)),
            *pairwise(_unicast_path(context, server, test.client)),
        ]
        for server in test.servers
    ]


def _count_datagrams(
    context: LabContext, test: PairTest, running: ExitStack
) -> iperf3.DatagramCounter | None:
    if test.kind != "iperf3" or "udp" not in (flags := iperf3_options.parse(test.options)):
        return None
    path, port = _unicast_path(context, test.client, test.servers[0]), "dport"
    if "reverse" in flags:
        path, port = _unicast_path(context, test.servers[0], test.client), "sport"
    sender, receiver = context.network.nodes[path[0]], context.network.nodes[path[-1]]
    impairments = [context.links.impairments[ends] for ends in pairwise(path)]
    return running.enter_context(
        iperf3.counting(sender, receiver, f"udp {port} {IPERF3_PORT}", impairments)
    )


def _run_once(context: LabContext, test: PairTest, trial_id: str) -> list[AnyPairTrial]:
    plan, folder = context.network.plan, context.recorder.folder
    addresses = [plan.address(name, like=plan.groups[0]) for name in test.servers]
    node, files = context.network.nodes[test.client], f"records/{trial_id}-"
    prefix = folder and folder.prefix(files)
    hold_s = max(
        longest_hold_s(links, context.links.impairments, plan.frame_bytes)
        for links in _round_trips(context, test)
    )
    server = context.network.nodes[test.servers[0]]
    test_commands = commands(
        test, server, addresses, node.outlet(prefix) if prefix else None, hold_s=hold_s
    )
    if context.recorder.results.environment.runtime == "netns":
        programs.require(test.tools()[test.client])
    with ExitStack() as running:
        if folder and prefix:
            running.callback(folder.adopt, files)
            running.callback(node.collect, prefix)
        if test.kind not in ("tcp", "http"):
            running.enter_context(reassembling(context, [test.client, *test.servers]))
        counter = _count_datagrams(context, test, running)
        if test_commands.server:
            for name in dict.fromkeys(test.servers):
                start_server(
                    context.network.nodes[name], test_commands.server, test_commands.port, running
                )
        observation = Observation(context)
        client = Conversation(node, node.start(test_commands.client, stdout=subprocess.PIPE))
        running.enter_context(closing(client))
        return list(_record_rounds(context, test, client, counter, observation, trial_id))


def _explicable_loss(context: LabContext, test: PairTest, observation: Observation) -> float:
    """Returns the most packets that impairments and failures can have cost one server."""
    drops, states, most = observation.drops(), context.links.states(), 0.0
    failed = {ends for ends, state in states.items() if state.down}
    failed |= {
        event.link for event in observation.events() if event.link and event.kind != "impair"
    }
    for links in _round_trips(context, test):
        # Corrupted packets are dropped further on, where they are not counted as the link's.
        if failed.intersection(links) or any(
            context.links.impairments[ends].corrupt for ends in links
        ):
            return math.inf
        most = max(most, sum(drops[ends].as_set for ends in links if ends in drops))
    return most


def _tester_fields(context: LabContext, test: PairTest, output: str) -> dict[str, object]:
    """Returns one round of mcastperf's output, which the stored model of its kind then checks."""
    fields, graph = json.loads(output), Graph.of(context.network.plan)
    for name, receiver in zip(test.servers, fields.get("receivers", []), strict=False):
        path = _unicast_path(context, test.client, name)
        receiver |= {"name": name, "hops": graph.hops(path)}
    return dict(fields)


def _record_rounds(
    context: LabContext,
    test: PairTest,
    client: Conversation,
    counter: iperf3.DatagramCounter | None,
    observation: Observation,
    first_id: str,
) -> Iterator[AnyPairTrial]:
    folder, start = context.recorder.folder, time.monotonic()

    def tick() -> None:
        context.network.check_daemons()
        observation.watch.sample()
        context.show_waiting(f"{test}: {time.monotonic() - start:.0f} s")

    for number, output in enumerate(_outputs(client, tick)):
        cpu = observation.load()
        report = iperf3.parse(output) if test.kind == "iperf3" else None
        fields = (
            iperf3.trial_fields(report, counter)
            if report
            else _tester_fields(context, test, output)
        )
        if folder:
            client.node.collect(folder.path / f"records/{first_id}-", are_finished=False)
        observed = observation.finish(cpu)
        fields |= {
            "id": context.recorder.next_id() if number else first_id,
            "kind": test.kind,
            "client": test.client,
            "servers": test.servers,
            "options": test.options,
            "files": folder.adopt(f"records/{first_id}-") if folder else [],
        }
        trial = observed.make_trial(_MODELS[test.kind], **fields)
        observed.evidence.explicable_loss = _explicable_loss(context, test, observation)
        observed.evidence.has_kept_its_rate = bool(report and report.has_kept_its_rate)
        validity.judge(trial, observed.evidence)
        context.recorder.add_trial(trial)
        yield trial
        observation = Observation(context)
