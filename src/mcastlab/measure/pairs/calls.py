"""The library's method for each kind of test between nodes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import cast

from mcastlab.measure.pairs.runner import AnyPairTrial
from mcastlab.results import Iperf3Trial, RequestTrial, StreamTrial, TcpTrial, UdpTrial
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.topology import NodeRef

Servers = NodeRef | str | Iterable[NodeRef | str]


class PairCalls(ABC):
    """Each method takes the flags of mcastperf or iperf3 as keywords, and returns the last round."""

    @abstractmethod
    def test(self, test: PairTest | str) -> list[AnyPairTrial]: ...

    def tcp(self, client: NodeRef | str, servers: Servers, **options: object) -> TcpTrial:
        return cast(TcpTrial, self.test(PairTest.of("tcp", client, servers, options))[-1])

    def udp(self, client: NodeRef | str, servers: Servers, **options: object) -> UdpTrial:
        return cast(UdpTrial, self.test(PairTest.of("udp", client, servers, options))[-1])

    def rtt(self, client: NodeRef | str, server: NodeRef | str, **options: object) -> RequestTrial:
        return cast(RequestTrial, self.test(PairTest.of("rtt", client, server, options))[-1])

    def http(self, client: NodeRef | str, server: NodeRef | str, **options: object) -> RequestTrial:
        return cast(RequestTrial, self.test(PairTest.of("http", client, server, options))[-1])

    def stream(self, client: NodeRef | str, servers: Servers, **options: object) -> StreamTrial:
        return cast(StreamTrial, self.test(PairTest.of("stream", client, servers, options))[-1])

    def iperf3(
        self, client: NodeRef | str, server: NodeRef | str, **options: object
    ) -> Iperf3Trial:
        return cast(Iperf3Trial, self.test(PairTest.of("iperf3", client, server, options))[-1])
