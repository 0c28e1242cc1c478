"""The causes and remedies that are named on machines unlike this one."""

import argparse
import json
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from mcastlab.cli import doctor
from mcastlab.forwarders import registry
from mcastlab.system import abilities, privileges, programs


def keep_checks(monkeypatch, *names):
    kept = [check for check in doctor._checks() if check.name in names]
    monkeypatch.setattr(doctor, "_checks", lambda: kept)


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
    absent = {"mnexec", "ip", "tc", "nft", "tcpdump", "tincd", "pimd", "wg", "openvpn"}
    monkeypatch.setattr(programs, "find", lambda name: None if name in absent else name)
    wanted = ("namespaces", "all_packages", "packages")
    keep_checks(monkeypatch, *wanted)
    assert doctor.execute(argparse.Namespace(json=False)) == 3
    first, everything, last = (
        line.partition("To mend: ")[2] for line in capsys.readouterr().out.splitlines()[2::3]
    )
    needed = "sudo apt install --no-install-recommends iproute2 mininet nftables tcpdump"
    assert first == last == needed
    assert {*needed.split(), "tinc", "wireguard-tools", "openvpn"} <= set(everything.split())
    assert "pimd" not in everything


def test_installed_plug_ins_are_checked_by_their_declarations(monkeypatch, capsys):
    Path("mesh_plugin.py").write_text(
        "from mcastlab.forwarders import Forwarder\n"
        "FORWARDER = Forwarder('mesh', 'overlay', print, ('meshd',), ('pim',), "
        "packages={'meshd': 'mesh-tools'})\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    installed = {
        name: EntryPoint(name, f"{name}_plugin", registry.ENTRY_POINT_GROUP)
        for name in ("mesh", "broken")
    }
    monkeypatch.setattr(registry, "entry_points", lambda: installed)
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    monkeypatch.setattr(abilities, "obstacle", lambda name: "Protocol not available")
    keep_checks(monkeypatch, "pim", "forwarder mesh", "forwarder broken", "forwarder openvpn")
    doctor.execute(argparse.Namespace(json=True))
    pim, broken, mesh, openvpn = json.loads(capsys.readouterr().out)["checks"]
    assert [check["ok"] for check in (pim, broken, mesh, openvpn)] == [False, False, False, True]
    assert "mesh boots a guest." in pim["consequence"]
    assert "broken_plugin" in broken["detail"]
    assert mesh["remedy"].endswith("apt install --no-install-recommends mesh-tools")
    assert openvpn["detail"].startswith("openvpn 2.")
