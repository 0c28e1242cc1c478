"""The channel: order, flow control, disconnects, and frames from a broken peer."""

import os
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from channels import channel_pair, read_all
from helpers import wait_for

from mcastlab.remote import channel
from mcastlab.remote.channel import (
    CLOSE,
    CREDIT,
    DATA,
    GREETING,
    HEADER,
    MAX_FRAME_BYTES,
    MESSAGES,
    OPEN,
    STDERR,
    STDIN,
    STDOUT,
    WINDOW_BYTES,
    Channel,
    Disconnected,
    RequestFailed,
    in_background,
)


def frame(kind, stream=0, body=b"", *, size=None, number=1):
    return HEADER.pack(number, kind, stream, len(body) if size is None else size) + body


@contextmanager
def raw_peer():
    """Yields a channel, and the bare socket at its other end."""
    ours, theirs = socket.socketpair()
    with theirs, Channel.over(ours) as tested:
        theirs.settimeout(30)
        yield tested, theirs


def test_interleaved_connections_and_streams_arrive_whole_and_in_order():
    def echo(connection):
        connection.send("progress", connection.receive()[1])
        while data := connection.read(STDIN):
            connection.write(STDOUT, data)
            connection.write(STDERR, b".")
        connection.send("done", "bye")

    def ask(seed):
        data = random.Random(seed).randbytes(3 * WINDOW_BYTES + seed)
        value = {"text": "é\n\udcff" * seed * 20_000}
        connection = client.request("echo", value)
        in_background(lambda: (connection.write(STDIN, data), connection.write(STDIN, b"")))
        assert connection.receive(30) == ("progress", value)
        assert (read_all(connection, STDOUT), connection.outcome(30)) == (data, "bye")

    with channel_pair() as (client, server), ThreadPoolExecutor(6) as pool:
        in_background(server.serve, echo)
        list(pool.map(ask, range(6)))
        wait_for(lambda: not (client.connections or server.connections))


def test_messages_of_several_threads_do_not_mix():
    with channel_pair() as (client, server):
        connection = client.connect()
        for letter in "abc":
            in_background(connection.send, letter, letter * 2 * WINDOW_BYTES)
        accepted = server.accept()
        messages = dict(accepted.receive(30) for _ in "abc")
    assert messages == {letter: letter * 2 * WINDOW_BYTES for letter in "abc"}


def test_a_sender_puts_one_window_on_the_wire_and_then_only_what_it_is_granted():
    def bytes_before_next_message():
        connection.send("signal")
        total = 0
        while (header := HEADER.unpack(wire.read(HEADER.size)))[2] != MESSAGES:
            total += len(wire.read(header[3]))
        wire.read(header[3])
        return total

    with raw_peer() as (tested, peer), peer.makefile("rb") as wire:
        connection = tested.connect()
        writer = in_background(connection.write, STDIN, bytes(9 * WINDOW_BYTES))
        assert wire.readline() + wire.readline() == b"\n" + GREETING
        for credit in (WINDOW_BYTES, 1000):
            sent = 0
            while sent < credit:
                sent += bytes_before_next_message()
            writer.join(0.05)
            assert sent + bytes_before_next_message() == credit
            peer.sendall(GREETING * (credit > 1000) + frame(CREDIT, STDIN, size=1000, number=-1))


def test_an_unread_stream_holds_up_no_other_stream_message_or_connection():
    with channel_pair() as (client, server):
        stuck = client.connect()
        stuck.write(STDOUT, bytes(WINDOW_BYTES))
        writer = in_background(stuck.write, STDOUT, b"more")
        stuck.write(STDERR, b"error")
        stuck.send("signal", 15)
        client.request("other", 1)
        first, second = server.accept(), server.accept()
        assert (first.read(STDERR, 30), first.receive(30)) == (b"error", ("signal", 15))
        assert (second.receive(30), writer.is_alive()) == (("other", 1), True)
        in_background(lambda: (writer.join(), stuck.close()))
        assert read_all(first, STDOUT) == bytes(WINDOW_BYTES) + b"more"


def test_offers_to_a_reader_that_is_suspended_are_dropped_whole():
    with channel_pair() as (client, server):
        connection = client.connect()
        for number in range(3000):
            connection.offer("progress", [number, "x" * 1000])
        in_background(connection.send, "done")
        kept = []
        server.accept().outcome(30, progress=lambda value: kept.append(value[0]))
    assert kept == list(range(len(kept)))
    assert 800 < len(kept) < WINDOW_BYTES / 1000


@pytest.mark.parametrize("closing", ["connection", "channel"])
def test_a_close_wakes_readers_and_writers_and_keeps_what_was_sent(closing):
    with channel_pair() as (client, server), ThreadPoolExecutor() as pool:
        connection = client.connect()
        writing = pool.submit(connection.write, STDIN, bytes(2 * WINDOW_BYTES))
        reading = pool.submit(read_all, connection, STDOUT)
        accepted = server.accept()
        accepted.write(STDOUT, b"last words")
        accepted.send("failed", {"why": 1})
        (accepted if closing == "connection" else server).close()
        assert (type(writing.exception(30)), reading.result(30)) == (Disconnected, b"last words")
        with pytest.raises(RequestFailed, match="why"):
            connection.outcome(30)
        with pytest.raises(Disconnected):
            connection.receive(30)


def test_a_request_on_a_dead_channel_fails_and_one_to_a_silent_peer_times_out():
    with raw_peer() as (tested, peer):
        with pytest.raises(TimeoutError):
            tested.request("anyone").outcome(0.01)
        peer.close()
        with pytest.raises(Disconnected):
            tested.accept()
        with pytest.raises(Disconnected):
            tested.request("anyone").outcome(30)


def test_a_closed_channel_leaves_no_thread_and_no_descriptor():
    def held():
        return set(threading.enumerate()), set(os.listdir("/proc/self/fd"))  # noqa: PTH208

    threads, descriptors = held()
    with channel_pair() as (client, server):
        in_background(server.serve, lambda connection: connection.read(STDIN))
        client.request("wait")
    wait_for(lambda: held()[0] <= threads and len(held()[1]) <= len(descriptors))


def test_a_forwarded_request_keeps_its_output_and_ends_with_its_client():
    with channel_pair() as (client, middle), channel_pair() as (onward, server):
        in_background(middle.serve, lambda connection: connection.forward(onward.connect()))
        asked = client.request("flood", 1)
        with server.accept() as accepted:
            assert accepted.receive(30) == ("flood", 1)
            accepted.write(STDOUT, bytes(2 * WINDOW_BYTES))
            accepted.send("done", 7)
        assert (asked.outcome(30), read_all(asked, STDOUT)) == (7, bytes(2 * WINDOW_BYTES))
        with client.connect():
            abandoned = server.accept()
        wait_for(lambda: abandoned.is_closed)


def test_what_a_login_script_prints_is_skipped():
    with raw_peer() as (tested, peer):
        peer.sendall(b"Welcome\n\xff" + b"x" * 100_000 + b"\n" + GREETING)
        peer.sendall(frame(OPEN) + frame(DATA, MESSAGES, b'["hello", 1]\n'))
        assert tested.accept().receive(30) == ("hello", 1)


@pytest.mark.parametrize(
    "fault",
    [
        frame(DATA, size=MAX_FRAME_BYTES + 1),
        frame(DATA, STDIN, bytes(MAX_FRAME_BYTES)) * (WINDOW_BYTES // MAX_FRAME_BYTES)
        + frame(DATA, STDIN, b"1"),
        frame(CREDIT, size=1),
        frame(DATA, MESSAGES + 1),
        frame(CLOSE + 1),
        frame(OPEN),
        frame(OPEN, number=-5),
    ],
    ids=["too large", "past the window", "unearned", "stream", "kind", "reopened", "our number"],
)
def test_a_frame_that_breaks_the_protocol_ends_the_channel(fault):
    with raw_peer() as (tested, peer):
        peer.sendall(GREETING + frame(OPEN) + fault)
        with pytest.raises(Disconnected):
            tested.accept().receive(30)
        assert tested.is_closed


@pytest.mark.parametrize("line", [b"{", b"7", b"[1, 2, 3]", b"\xff", b"[" * 60_000, b"x" * 200])
def test_a_line_that_is_no_message_is_a_disconnect(line, monkeypatch):
    monkeypatch.setattr(channel, "MAX_MESSAGE_BYTES", 100)
    with raw_peer() as (tested, peer):
        ending = b"" if line.startswith(b"x") else b"\n"
        peer.sendall(GREETING + frame(OPEN) + frame(DATA, MESSAGES, line + ending))
        with pytest.raises(Disconnected):
            tested.accept().receive(30)


def test_damaged_frames_end_in_a_disconnect_and_in_no_other_error():
    """pytest fails a test in which a thread raises."""
    chance, received = random.Random(1), []
    sound = frame(OPEN) + frame(DATA, STDIN, b"input") + frame(DATA, STDIN)
    sound += frame(DATA, MESSAGES, b'["run", {"a": [1]}]\n') * 2 + frame(CLOSE)
    for _ in range(400):
        damaged = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(damaged))
            damaged[start : start + chance.randint(0, 2)] = chance.randbytes(chance.randint(0, 2))
        with raw_peer() as (tested, peer), suppress(Disconnected):
            peer.sendall(GREETING + damaged)
            peer.shutdown(socket.SHUT_WR)
            connection = tested.accept()
            assert len(read_all(connection, STDIN)) < len(damaged)
            while True:
                received.append(connection.receive(30))
    assert 0 < received.count(("run", {"a": [1]})) < 800
