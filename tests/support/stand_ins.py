"""Stand-ins for physical hosts: namespaces that run a real sshd, wired by veth as a topology says."""

import json
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from helpers import BIN, ROOT, call, wait_for

from mcastlab import Lab, Topology, load
from mcastlab.plan import make_plan
from mcastlab.system import programs
from mcastlab.system.environment import GUEST_VARIABLE

PRIVATE = programs.PRIVATE_FOLDER


SSH = ["-F", "/dev/null", "-o", "UserKnownHostsFile=/dev/null"]


class Controller:
    """Runs mcastlab and the playbooks on the hosts of its inventory."""

    def __init__(self, folder):
        self.folder, self.inventory = folder, folder / "hosts.yml"
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        # By default Ansible polls a thousand times a second.
        (folder / "ansible.cfg").write_text("[defaults]\ninternal_poll_interval = 0.02\n")
        (folder / "bytecode").mkdir()
        variables = [
            f"PYTHONPATH={Path(__file__).with_name('host_python')}",
            "PYTHONDONTWRITEBYTECODE=1",
        ]
        python = [
            "exec",
            "env",
            *variables,
            f"BYTECODE_FOLDER={folder}/bytecode",
            "/usr/bin/python3",
        ]
        (folder / "python").write_text(f'#!/bin/sh\n{shlex.join(python)} "$@"\n')
        (folder / "python").chmod(0o755)
        # Its home is not root's, so that ssh and Ansible leave nothing there.
        self.environment = programs.environment() | {
            "HOME": str(folder),
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_NOCOLOR": "1",
            "ANSIBLE_CONFIG": str(folder / "ansible.cfg"),
        }

    def run(self, argv, env):
        return subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def sshd(self, host, *settings):
        """A script that gives a host accounts and an /opt of its own, and its sshd's command."""
        private = self.folder / host
        private.mkdir(exist_ok=True)
        (private / "passwd").write_text(
            "root:x:0:0::/run/home:/bin/sh\nsshd:x:65533:65534::/run/sshd:/bin/false\n"
        )
        (private / "shadow").write_text("root:*:20000::::::\n")
        setup = "mkdir /run/sshd /run/home; mount -t tmpfs tmpfs /opt"
        setup += "".join(
            f"; mount --bind {private}/{name} /etc/{name}" for name in ("passwd", "shadow")
        )
        options = [f"HostKey={self.folder}/key", f"AuthorizedKeysFile={self.folder}/key.pub"]
        options += ["StrictModes=no", "Subsystem=sftp internal-sftp", "PidFile=none"]
        options += ["MaxStartups=100", *settings]
        for name, option in (("sshd-session", "SshdSessionPath"), ("sshd-auth", "SshdAuthPath")):
            options += [f"{option}={path}" for path in PRIVATE.glob(f"usr/lib/openssh/{name}")]
        return setup, [
            programs.find("sshd"),
            "-f",
            "/dev/null",
            *(f"-o{option}" for option in options),
        ]

    def write_hosts(self, hosts, *ssh_arguments, **variables):
        variables |= {
            "ansible_user": "root",
            "ansible_ssh_private_key_file": f"{self.folder}/key",
            "ansible_ssh_common_args": shlex.join([*SSH, *ssh_arguments]),
            "ansible_python_interpreter": f"{self.folder}/python",
        }
        self.inventory.write_text(json.dumps({"mcastlab": {"vars": variables, "hosts": hosts}}))

    def mcastlab_argv(self, *arguments):
        return [str(BIN / "mcastlab"), *map(str, arguments), "--inventory", str(self.inventory)]

    def mcastlab(self, *arguments):
        done = self.run(self.mcastlab_argv(*arguments), env=self.environment)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def playbook(self, name, *flags, **variables):
        extra = json.dumps({f"mcastlab_{name}": value for name, value in variables.items()})
        argv = [BIN / "ansible-playbook", "-i", self.inventory, ROOT / "playbooks" / f"{name}.yml"]
        argv += ["-e", extra, *flags]
        return self.run(list(map(str, argv)), env=self.environment | {"PWD": str(Path.cwd())})


class Site(Controller):
    """A controller and hosts on a management network of their own."""

    def __init__(self, lab, folder, layout):
        super().__init__(folder)
        self.lab, self.layout = lab, layout

    def __getitem__(self, host):
        return self.lab[host]

    def run(self, argv, env):
        return self["controller"].run(argv, env=env)

    def start_sshd(self, host, *settings):
        setup, sshd = self.sshd(host, *settings)
        self[host].run(["sh", "-ec", setup], check=True)
        self[host].start([*sshd, "-D", "-e"])
        wait_for(lambda: ":0016 " in self[host].read_net("tcp"))

    def cable(self, one, other):
        (near, near_nic), (far, far_nic) = one, other
        far_pid = str(self.lab.mininet[far].inner_pid)
        peer = ["peer", "name", far_nic, "netns", far_pid]
        self[near].must(["ip", "link", "add", near_nic, "type", "veth", *peer])

    def write_inventory(self, layout=None, host_keys="no", control="/run/ssh-control"):
        hosts = {
            host: {"ansible_host": self[host].address, "mcastlab_nodes": nodes}
            for host, nodes in (layout or self.layout).items()
        }
        ssh = [f"-oStrictHostKeyChecking={host_keys}", "-oConnectTimeout=20"]
        ssh += ["-oServerAliveInterval=2", "-oServerAliveCountMax=15"]
        self.write_hosts(hosts, *ssh, ansible_control_path_dir=control, mcastlab_link_seconds=2)


def layout_of(topology, hosts):
    """`hosts` says which nodes each host plays."""
    plan = make_plan(load(topology) if isinstance(topology, str) else topology)
    layout = {}
    for host, nodes in hosts.items():
        numbers = iter(range(1, 100))
        layout[host] = {
            name: {
                interface.peer: f"eth{next(numbers)}" for interface in plan.nodes[name].interfaces
            }
            for name in nodes
        }
    return layout


@contextmanager
def site(folder, layout, sshd_settings=None):
    management = Topology("management")
    management.lan("switch", management.sender("controller"), *map(management.receiver, layout))
    with Lab(management, "unicast") as lab:
        made = Site(lab, folder, layout)
        for host in layout:
            made.start_sshd(host, *(sshd_settings or {}).get(host, []))
        ends = {
            (name, peer): (host, nic)
            for host, nodes in layout.items()
            for name, nics in nodes.items()
            for peer, nic in nics.items()
        }
        for (name, peer), end in ends.items():
            if name < peer:
                made.cable(end, ends[peer, name])
        made.write_inventory()
        yield made


@contextmanager
def guest_site(folder, nodes):
    """One host with a kernel of its own, and a function that runs a command there.

    A guest has no NIC, so one ssh connection runs over its standard input and output, and all
    sessions share that. Only Ansible's modules then have to bear an emulated CPU.
    """
    controller = Controller(folder)
    setup, sshd = controller.sshd("pc", "LoginGraceTime=0", "MaxSessions=100")
    setup += "".join(
        f"; ip link add {nic} type veth peer name {nodes[peer][name]}"
        for name, nics in nodes.items()
        for peer, nic in nics.items()
        if name < peer
    )
    boot = [str(BIN / "mcastlab"), "guest", "sh", "-ec", f"{setup}; exec {shlex.join(sshd)} -i"]
    # A socket's path holds about 100 bytes.
    with tempfile.TemporaryDirectory() as short:
        shared = [f"-oControlPath={short}/ssh", "-oStrictHostKeyChecking=no"]
        ssh = ["ssh", *SSH, *shared, "-i", str(folder / "key"), "root@pc.invalid"]
        # Should the shared connection end, no session may try to reach a host by its name.
        alone = "-oProxyCommand=false"
        master = [*ssh, "-MN", f"-oProxyCommand={shlex.join(boot)}"]
        with subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *master], stdin=subprocess.DEVNULL
        ) as connection:
            try:
                wait_for(lambda: Path(short, "ssh").exists() or connection.poll() is not None, 400)
                hosts = {"pc": {"ansible_host": "pc.invalid", "mcastlab_nodes": nodes}}
                controller.write_hosts(hosts, *shared, alone, ansible_timeout=120)
                # So that the controller allows for a slow CPU.
                controller.environment[GUEST_VARIABLE] = "emulated"
                yield controller, lambda script: call(*ssh, alone, script)
            finally:
                connection.terminate()
