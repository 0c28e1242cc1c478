"""WireGuard, with its VXLAN, and OpenVPN on namespaces that stand for physical hosts."""

from pathlib import Path

import pytest
from stand_ins import layout_of, site

from mcastlab import Results
from mcastlab.system import abilities

_NET = """
from mcastlab import Topology

topology = net = Topology("pair")
net.chain(net.sender("tx"), net.router("p1"), net.receiver("rx", peer=True))
net.at("0.3s", "kill", "rx")
net.at("0.6s", "restart", "rx")
"""


@pytest.mark.timeout(900)
def test_keys_that_each_host_derives_fit_and_survive_a_restart(tmp_path):
    Path("net.py").write_text(_NET)
    variants = [f"--variant={name}:overlay,forwarder={name}" for name in ("wireguard", "openvpn")]
    with site(tmp_path, layout_of("net.py", {"left": ["tx", "p1"], "right": ["rx"]})) as hosts:
        flags = ["--payload=2000", "--pps=100", "--duration=8s", "--out=run"]
        done = hosts.mcastlab("run", "net.py", *variants, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    results = Results.read("run")
    assert [trial.forwarder for trial in results.trials] == ["wireguard", "openvpn"]
    for trial in results.trials:
        assert 10 < trial.receivers[0].lost < 700, trial.diagnosis
    used = {substitute.used for substitute in results.environment.substitutes}
    assert ("wireguard-go" in used) == bool(abilities.obstacle("wireguard"))
