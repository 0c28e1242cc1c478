"""Traffic that runs beside trials, and is not measured itself."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from mcastlab.backends.node import Daemon, NodeHandle
from mcastlab.measure.pairs.commands import commands
from mcastlab.measure.pairs.iperf3 import OpeningLost, until_opened
from mcastlab.measure.pairs.runner import start_server
from mcastlab.measure.polling import polling
from mcastlab.measure.session.context import LabContext
from mcastlab.plan.workload import check_background
from mcastlab.spec.limits import MAX_TRIAL_S
from mcastlab.spec.pair_test import PairTest

# Apart from the ports of the tests that are measured.
_FIRST_PORT = 7710
_OPENING_S = 8


def _start_client(node: NodeHandle, argv: list[str], timeout_s: float, scope: ExitStack) -> Daemon:
    """Starts iperf3, and returns once it sends: its control connection may be up long before."""
    output = scope.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    # Without --json, it says why it cannot run, or after its first interval that it has connected.
    talking = [*(word for word in argv if word != "--json"), "--forceflush", "--interval=0.5"]
    client = node.start_daemon(talking, stdout=output)
    scope.callback(node.stop_daemon, client)
    for _ in polling(timeout_s, 0.01):
        if b" connected to " in os.pread(output.fileno(), 1 << 16, 0):
            return client
        client.check()
    raise OpeningLost


@contextmanager
def running(context: LabContext, test: PairTest) -> Iterator[None]:
    """Keeps a test running for the whole block. If it ends sooner, the run fails."""
    plan, nodes = context.network.plan, context.network.nodes
    check_background(test, plan)
    endless = replace(test, options=(*test.options, f"--time={MAX_TRIAL_S}", "--interval=60"))
    address = plan.address(test.servers[0], like=plan.groups[0])
    server, port = nodes[test.servers[0]], _FIRST_PORT + len(context.background)
    argv = commands(endless, server, [address], None, iperf3_port=port)
    delay_s = sum(link.impairment.delay_s for link in context.links.states().values())
    context.rest()

    def open_stream(_attempt: int) -> ExitStack:
        with ExitStack() as scope:
            start_server(server, argv.server or [], argv.port, scope, stdout=subprocess.DEVNULL)
            client = _start_client(
                nodes[test.client], argv.client, _OPENING_S + 12 * delay_s, scope
            )
            # For TCP to reach its rate.
            time.sleep(8 * delay_s)
            client.check()
            return scope.pop_all()

    with until_opened(open_stream) as scope:
        context.background.append(str(test))
        scope.callback(context.background.remove, str(test))
        yield
