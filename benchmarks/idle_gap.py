"""Why latency falls as the rate rises: what one packet costs after each kind of pause.

It times a send over loopback, which the kernel carries to the receiving socket before it returns.
If sleep were the cause, a busy pause would cure it. If cold caches are, a packet just before does.
"""

import os
import random
import socket
import time
from collections.abc import Callable
from statistics import median

from mcastlab.analysis.estimates import Estimate
from mcastlab.report.text.numbers import show_estimate

ROUNDS, PACKETS = 5, 100


def spin(duration_us: int) -> None:
    end_ns = time.perf_counter_ns() + 1000 * duration_us
    while time.perf_counter_ns() < end_ns:
        pass


def measure(sender: socket.socket, receiver: socket.socket) -> dict[str, list[float]]:
    """For each kind of pause, the median time in µs of each round."""
    payload, source, target = bytes(512), bytearray(8 << 20), bytearray(8 << 20)

    def send_us() -> float:
        start_ns = time.perf_counter_ns()
        sender.send(payload)
        took_ns = time.perf_counter_ns() - start_ns
        receiver.recv(len(payload))
        return took_ns / 1e3

    def sleep() -> None:
        # As the tester paces: it spins for the last 250 µs.
        time.sleep(0.00775)
        spin(250)

    def sleep_and_warm_up() -> None:
        sleep()
        send_us()
        spin(50)

    def overwrite_caches() -> None:
        target[:] = source

    pauses: dict[str, Callable[[], None]] = {
        "50 µs, busy": lambda: spin(50),
        "8 ms, asleep": sleep,
        "8 ms, busy": lambda: spin(8000),
        "8 ms, asleep, and another packet 50 µs before": sleep_and_warm_up,
        "copying 8 MB, which empties the caches": overwrite_caches,
    }
    medians: dict[str, list[float]] = {name: [] for name in pauses}
    for _ in range(ROUNDS):
        for name in random.sample(list(pauses), len(pauses)):
            times_us = []
            for _ in range(PACKETS):
                pauses[name]()
                times_us.append(send_us())
            medians[name].append(median(times_us))
    return medians


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with (
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(5)
        sender.connect(receiver.getsockname())
        for name, medians in measure(sender, receiver).items():
            if estimate := Estimate.of(medians):
                print(f"{name:48}{show_estimate(estimate.within(0), 'µs')}")


if __name__ == "__main__":
    main()
