"""The causes and remedies that are named on machines unlike this one."""

import argparse

import pytest

from mcastlab.cli import doctor
from mcastlab.system import privileges, programs


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("kernel.apparmor_restrict_unprivileged_userns", "1", ["AppArmor forbids", "userns=0"]),
        ("kernel.unprivileged_userns_clone", "0", ["turned off", "userns_clone=1"]),
    ],
)
def test_the_setting_that_forbids_a_user_namespace_is_named(monkeypatch, name, value, words):
    monkeypatch.setattr(privileges, "setting", {name: value}.get)
    said = privileges.why_no_user_namespace("unshare: Operation not permitted")
    assert [word for word in (name, "Operation not permitted", *words) if word not in said] == []


def test_one_command_installs_all_that_a_lab_lacks(monkeypatch, capsys):
    absent = {"mnexec", "ip", "tc", "nft", "tcpdump", "tincd"}
    monkeypatch.setattr(programs, "find", lambda name: None if name in absent else name)
    wanted = ("namespaces", "all_packages", "packages")
    monkeypatch.setattr(doctor, "_CHECKS", [each for each in doctor._CHECKS if each[0] in wanted])
    assert doctor.execute(argparse.Namespace(json=False)) == 3
    first, everything, last = (
        line.partition("To mend: ")[2] for line in capsys.readouterr().out.splitlines()[2::3]
    )
    needed = "sudo apt install --no-install-recommends iproute2 mininet nftables tcpdump"
    assert first == last == needed
    assert {*needed.split(), "tinc"} <= set(everything.split())
