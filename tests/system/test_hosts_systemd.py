"""A host that has systemd: a container without a network, reached by its own sshd over docker exec."""

import json
import re
import secrets
import subprocess
from functools import partial
from pathlib import Path

import pytest
from helpers import BIN, PPS, ROOT, call, docker, stored, wait_for
from stand_ins import layout_of

from mcastlab.system import programs

CAP_NET_ADMIN = 12
# No unit of the boot is left that would touch the kernel's own settings.
DOCKERFILE = """
FROM {base}
RUN apt-get update && apt-get install -y --no-install-recommends systemd dbus openssh-server python3 iproute2 sudo \\
    && rm /lib/systemd/system/*.wants/* /etc/systemd/system/*.wants/* \\
    && useradd -m -p '*' lab && echo 'lab ALL=NOPASSWD: ALL' >/etc/sudoers.d/lab
"""
# Of the sysctls, only those of network namespaces become writable.
BOOT = """
mount -t proc proc /mnt; mount --bind /mnt/sys/net /proc/sys/net; umount /mnt
umount -R /sys/fs/cgroup; mkdir /run/sshd
exec /lib/systemd/systemd --unit=basic.target
"""


def run_inside(container, script, **options):
    argv = ["docker", "exec", "-i", container, "sh", "-ec", script]
    return subprocess.run(argv, capture_output=True, text=True, **{"input": "", **options}).stdout


@pytest.fixture(scope="module")
def container(docker_base):
    name = f"mcastlab-test-{secrets.token_hex(4)}"
    call(
        "docker",
        "build",
        "--network=host",
        "--force-rm",
        "-t",
        name,
        "-",
        input=DOCKERFILE.format(base=docker_base),
    )
    flags = [
        "--network=none",
        "--cgroupns=private",
        "--tmpfs=/run",
        "--device=/dev/net/tun",
        "--env=container=docker",
    ]
    flags += [
        "--cap-add=SYS_ADMIN",
        "--cap-add=NET_ADMIN",
        "--cap-add=SYS_PTRACE",
        "--security-opt=apparmor=unconfined",
    ]
    docker("run", "--detach", f"--name={name}", *flags, name, "sh", "-ec", BOOT)
    state = partial(run_inside, name, "systemctl is-system-running")
    wait_for(lambda: state().strip() in ("running", "degraded"))
    yield name
    docker("rm", "--force", name)
    docker("rmi", name)


@pytest.mark.docker
@pytest.mark.timeout(900)
def test_daemons_run_under_systemd_for_a_user_who_may_sudo(container, tmp_path):
    inside = partial(run_inside, container)

    def playbook(name):
        variables = {
            "mcastlab_topology": "chain_a",
            "mcastlab_mode": "overlay",
            "mcastlab_out": str(tmp_path / "run"),
        }
        variables |= {"mcastlab_options": f"--pps {PPS} --count 200", "mcastlab_report": False}
        environment = programs.environment() | {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
        argv = [
            BIN / "ansible-playbook",
            "-i",
            "hosts.yml",
            ROOT / "playbooks" / name,
            "-e",
            json.dumps(variables),
        ]
        call(*argv, env=environment, stdin=subprocess.DEVNULL)

    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    inside(
        "mkdir /home/lab/.ssh; cat >/home/lab/.ssh/authorized_keys",
        input=Path("key.pub").read_text(),
    )
    inside(
        "; ".join(
            f"ip link add eth{number} type veth peer name eth{number + 1}" for number in (1, 3, 5)
        )
    )
    ssh = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    host = {
        "ansible_user": "lab",
        "ansible_ssh_private_key_file": str(tmp_path / "key"),
        "ansible_ssh_common_args": f"{ssh} -o ProxyCommand='docker exec -i {container} /usr/sbin/sshd -i'",
        "ansible_control_path": "/tmp/mcastlab-%%C",
        "mcastlab_nodes": layout_of("chain_a", {"pc": ["tx", "p1", "p2", "rx2"]})["pc"],
    }
    Path("hosts.yml").write_text(json.dumps({"mcastlab": {"hosts": {container: host}}}))

    playbook("run.yml")
    assert stored("run")["trials"][0]["receivers"][0]["received"] == 200
    assert inside("systemctl is-active mcastlab-p1 mcastlab-p2").split() == ["active"] * 2
    playbook("teardown.yml")
    assert (
        inside("systemctl list-units --all --no-legend 'mcastlab*'; ls /opt; echo done") == "done\n"
    )


@pytest.mark.docker
@pytest.mark.timeout(900)
def test_the_packaged_relay_runs_without_root_starts_again_and_is_purged(container, dist):
    def show(name, unit="mcastrelay@mc1"):
        return inside(f"systemctl show --value -p {name} {unit}").strip()

    def is_healthy(tap="mc1"):
        return inside(f"mcastrelay status --tap {tap} --check >/dev/null; echo yes") == "yes\n"

    inside = partial(run_inside, container)
    (package,) = dist.glob("*.deb")
    docker("cp", package, f"{container}:/root/tools.deb")
    docker("exec", container, "dpkg", "--install", "/root/tools.deb")
    # Most distributions let anyone open it.
    inside("chmod 666 /dev/net/tun; mount --make-rshared /; mkdir -m 700 /etc/mcastrelay")
    inside("ip link add br0 up type bridge; ip link add lan up master br0 type veth peer name sw")
    inside("ip link set sw up; cd /root; mcastrelay keygen old; mcastrelay keygen new")
    drop_in = "/etc/systemd/system/mcastrelay@mc2.service.d"
    inside(f"install -D -t {drop_in} -m 644 /usr/share/mcastlab-tools/kernel-datapath.conf")
    for tap, options in {
        "mc0": "--listen 127.0.0.1:7702 --transit",
        "mc1": "--listen 127.0.0.1:7704 --parent localhost:7702 --metrics 127.0.0.1:9702"
        " --route 239.0.0.0/8",
        "mc2": "--listen 127.0.0.1:7706 --join 127.0.0.1:7702 --datapath kernel --cleartext"
        " --bridge br0",
        "bad": "--listen nowhere",
    }.items():
        inside(f"cat >/etc/mcastrelay/{tap}.conf", input=f"OPTIONS={options}\n")
        inside(f"cp /root/old /etc/mcastrelay/{tap}.key")
        inside(f"systemctl enable --now mcastrelay@{tap}")
    wait_for(lambda: is_healthy() and is_healthy("mc2"))

    pid = show("MainPID")
    status = dict(line.split(":\t") for line in inside(f"cat /proc/{pid}/status").splitlines())
    users = {show("UID", f"mcastrelay@mc{number}") for number in range(3)}
    assert len(users - {"0"}) == 3
    assert status["Uid"].split()[0] == show("UID")
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"]) == (1 << CAP_NET_ADMIN, "1")
    exposure = inside("systemd-analyze security mcastrelay@mc1 | tail -1")
    assert float(re.search(r": (\d+\.\d)", exposure)[1]) < 2.5, exposure

    def key_in_use():
        return json.loads(inside("mcastrelay status --tap mc1 --json"))["parent"]["key"]

    old_key, running = key_in_use(), "for tap in mc0 mc1 mc2; do cd /etc/mcastrelay;"
    for change in ("cat /root/new >>$tap.key", "sed -i 1d $tap.key"):
        script = f"{running} {change}; systemctl reload mcastrelay@$tap; done; echo done"
        assert inside(script) == "done\n"
        wait_for(lambda: key_in_use() != old_key)
    assert (is_healthy(), show("MainPID")) == (True, pid)
    tap_index = inside("cat /sys/class/net/mc1/ifindex")
    inside(f"kill -KILL {pid}")
    wait_for(lambda: show("NRestarts") == "1" and is_healthy())
    assert "dev mc1" in inside("ip route show 239.0.0.0/8")
    bad = [show(name, "mcastrelay@bad") for name in ("ExecMainStatus", "NRestarts")]
    assert bad == ["2", "0"]

    pid = show("MainPID")
    docker("exec", container, "dpkg", "--install", "/root/tools.deb")
    wait_for(lambda: show("MainPID") not in (pid, "0") and is_healthy() and is_healthy("mc2"))
    # Programs' memberships go with the device, so it must be the same after a crash and an upgrade.
    assert int(inside("cat /sys/class/net/mc1/ifindex")) == int(tap_index)

    docker("exec", container, "dpkg", "--purge", "mcastlab-tools")
    assert inside("ls /sys/class/net | grep -c ^mc") == "0\n"
    left = inside("find /etc /usr /var -name '*mcastrelay*' -o -name '*mcastlab-tools*'")
    assert set(left.split()) == {"/etc/mcastrelay", drop_in}
    assert inside("cat /etc/mcastrelay/mc0.key") == inside("cat /root/new")
    inside("systemctl stop 'mcastrelay@*'")
    # The kernel takes a moment to remove a namespace.
    wait_for(lambda: "mc" not in inside("ip -br link"))
