"""mcastrelay's keys: made, refused, renewed and changed while packets flow."""

import os
import signal
import stat
import subprocess
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Event

import pytest
from helpers import BIN, call, relay_status, wait_for
from relays import GROUP, log_until
from sites import await_stream, drain, health, sites_of
from sockets import say


@pytest.fixture
def sites():
    with sites_of("hub", "stays", "goes") as sites:
        yield sites


def save(name, text):
    Path(name).touch(0o600)
    Path(name).write_text(text)
    return name


def test_keygen_makes_a_private_file_and_overwrites_none():
    call(BIN / "mcastrelay", "keygen", "key")
    key = Path("key").read_text()
    assert (len(key), stat.S_IMODE(Path("key").stat().st_mode)) == (45, 0o600)
    assert call(BIN / "mcastrelay", "keygen") != key
    done = subprocess.run([BIN / "mcastrelay", "keygen", "key"], capture_output=True, text=True)
    assert (done.returncode, "exists" in done.stderr, Path("key").read_text()) == (2, True, key)


def test_a_key_is_changed_and_a_site_removed_and_the_others_lose_no_packet(sites):
    def stream():
        for number in count():
            say(lab["hub"], GROUP, [b"%d" % number])
            if stop.wait(0.002) or number == 50_000:
                return [b"%d" % sent for sent in range(number + 1)]
        return None

    def tunnel():
        return relay_status(lab["stays"])["parent"]

    def reload(name, old_text, new_text):
        save(f"{name}.old", old_text)
        save(f"{name}.new", new_text)
        relays[name].send_signal(signal.SIGHUP)

    # As the recipe `head -c 32 /dev/urandom | base64` makes one.
    old, new = b64encode(os.urandom(32)).decode() + "\n", call(BIN / "mcastrelay", "keygen")
    lab, relays, stop = sites.lab, {}, Event()
    for name in ("hub", "stays", "goes"):
        flags = ["--key-file", save(f"{name}.old", old), "--key-file", f"{name}.new"]
        flags += ["--rekey", "1s", "--route", "239.0.0.0/8", "--queue-limit", "60s"]
        flags += ["--parent", f"{lab['hub'].address}:7702"] if name != "hub" else []
        relays[name] = sites.relay(name, *flags)
    kept, removed = (sites.member(lab[name], GROUP) for name in ("stays", "goes"))
    for member in (kept, removed):
        await_stream(lab["hub"], GROUP, member)

    with ThreadPoolExecutor(1) as thread:
        sent = thread.submit(stream)
        try:
            wait_for(lambda: tunnel()["key_renewals"] >= 2)
            old_key = tunnel()["key"]
            reload("stays", old, "passwordpassword")
            assert "stays.new: the key is too weak" in log_until(relays["stays"], "not changed")
            assert relay_status(lab["stays"])["keys"] == [old_key]
            for name in ("stays", "hub"):
                reload(name, old, new)
            wait_for(lambda: tunnel()["key"] != old_key)
            for name in ("hub", "stays"):
                reload(name, "", new)
            assert "goes at" in log_until(relays["hub"], "has no valid key")
            wait_for(lambda: health(lab["goes"])[0] == 1)
            drain(removed)
            renewals = tunnel()["key_renewals"]
            wait_for(lambda: tunnel()["key_renewals"] > renewals)
        finally:
            stop.set()
    assert await_stream(lab["hub"], GROUP, kept) == sent.result()
    status = relay_status(lab["stays"])
    assert (drain(removed), status["changes"], status["warnings"]) == ([], 1, [])


def test_sites_that_are_cut_off_from_all_they_join_are_unhealthy_and_namesakes_are_told(sites):
    lab, flags = sites.lab, ["--transit", "--key-file", "key"]
    call(BIN / "mcastrelay", "keygen", "key")
    hub = sites.relay("hub", *flags, "--name", "twin")
    twin = sites.relay("stays", *flags, "--name", "twin", join="hub")
    sites.relay("goes", *flags, join="hub")
    for relay, other in ((hub, "stays"), (twin, "hub")):
        assert lab[other].address in log_until(relay, "the name twin is taken")
    wait_for(lambda: [health(lab[name]) for name in ("stays", "goes")] == [(0, None)] * 2)
    wait_for(lambda: len(relay_status(lab["stays"])["tree"]) == 3)
    tree = relay_status(lab["stays"])["tree"]
    parents = {peer["address"]: peer["parent_index"] for peer in tree}
    root = next(
        place for place, peer in enumerate(tree) if lab["hub"].address + ":" in peer["address"]
    )
    assert parents[tree[root]["address"]] is None
    assert root in parents.values()

    hub.terminate()
    hub.wait()
    wait_for(lambda: len(relay_status(lab["goes"])["tree"]) == 2)
    for name in ("stays", "goes"):
        wait_for(lambda name=name: "holds none of the peers" in (health(lab[name])[1] or ""))
    sites.relay("hub", *flags)
    wait_for(lambda: [health(lab[name]) for name in ("stays", "goes")] == [(0, None)] * 2)
