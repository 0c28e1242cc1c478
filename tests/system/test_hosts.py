"""Real ansible-playbook over real sshd, against namespaces that stand for physical hosts."""

import json
import re
from pathlib import Path

import anywhere
import plugins
import pytest
from delivery import assert_seen_as_planned
from helpers import PPS, cli, pick, planted, recorded_seqs, stored, wait_for, warning_codes
from stand_ins import guest_site, layout_of, site

from mcastlab import Results
from mcastlab.system import abilities, programs

pytestmark = pytest.mark.timeout(900)
TRIAL = ["--pps", PPS, "--count", 300]
CHAIN = layout_of("chain_a", {"left": ["tx", "p1"], "right": ["p2", "rx2"]})


def state_of(host):
    """All that a user could have set on its NICs, and all that the lab could leave."""

    def listing(*argv):
        found = json.loads(host.run([argv[0], "-j", *argv[1:]], check=True).stdout or "[]")
        return sorted(
            re.sub(r', "(link_netnsid|tentative|qdisc)": "?\w+"?', "", json.dumps(entry))
            for entry in found
        )

    return {
        "addresses": listing("ip", "address"),
        "routes": listing("ip", "route", "show", "table", "all"),
        "neighbours": listing("ip", "neighbour", "show", "nud", "permanent"),
        "qdiscs": host.run(
            [
                "sh",
                "-c",
                "tc qdisc | grep -v noqueue | sed 's/refcnt [0-9]*//' | sort; tc class show dev eth1",
            ]
        ).stdout,
        "sysctls": host.run(
            ["sh", "-c", "grep -r . /proc/sys/net/ipv4/conf /proc/sys/net/ipv4/ip_forward | sort"]
        ).stdout,
        "files": host.run(["find", "/opt", "/run", "-path", "*mcastlab*"]).stdout,
    }


def changes(done):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return sum(map(int, re.findall(r"changed=(\d+)", done.stdout)))


def filled_in(stored_part, prefix=""):
    """The dotted names of the fields that have a value, but for those that vary with the machine."""
    if isinstance(stored_part, list):
        return {name for item in stored_part for name in filled_in(item, prefix)}
    if isinstance(stored_part, dict):
        return {
            name
            for key, value in stored_part.items()
            if key not in ("warnings", "drops", "busy_daemons", "throttled_s", "spoiled_by")
            for name in filled_in(value, f"{prefix}.{key}".lstrip("."))
        }
    return set() if stored_part is None else {prefix}


def processes_on(host, node):
    pids = host.run(["ip", "netns", "pids", f"mcastlab-{node}"]).stdout.split()
    return [host.run(["cat", f"/proc/{pid}/comm"]).stdout.strip() for pid in pids]


@pytest.mark.timed
def test_a_host_for_each_tester_with_a_planted_clock_offset(tmp_path):
    layout = layout_of("chain_a", {name: [name] for name in ("tx", "p1", "p2", "rx2")})
    with site(tmp_path, layout, {"rx2": ["SetEnv=MCASTPERF_CLOCK_SHIFT=3s"]}) as hosts:
        before = state_of(hosts["p1"])
        done = hosts.mcastlab(
            "run", "chain_a", *TRIAL, "--out", "run", "--max-loss", "0%", "--junit", "junit.xml"
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert state_of(hosts["p1"]) == before
    results = Results.read("run")
    assert (results.status, results.environment.runtime, list(results.machines)) == (
        "complete",
        "hosts",
        list(layout),
    )
    assert [trial.mode for trial in results.trials] == ["native", "overlay"]
    for trial in results.trials:
        (receiver,) = trial.receivers
        assert (receiver.received, recorded_seqs(Path("run", receiver.records))) == (
            300,
            list(range(300)),
        )
        assert abs(receiver.clock.offset_us - 3e6) <= receiver.clock.error_us < 50_000
        assert -receiver.clock.error_us < receiver.latency_us.p50 < 100_000
        is_swamped = 2 * receiver.clock.error_us > receiver.latency_us.p50
        assert ("clock_error" in warning_codes(trial)) == is_swamped
        assert not (is_swamped and trial.timing_valid)
        assert_seen_as_planned(trial, "chain_a")
    assert results.trials[1].overlay.tree == {"p1": None, "p2": "p1"}

    assert cli("run", "chain_a", *TRIAL, "--out", "emulated").returncode == 0
    for emulated, on_hosts in zip(
        stored("emulated")["trials"], stored("run")["trials"], strict=True
    ):
        assert filled_in(emulated) ^ filled_in(on_hosts) == {
            "cpu.per_packet_us",
            "receivers.clock.source",
        }
        same = ("mode", "forwarder", "sent", "payload_bytes", "intended_pps", "link_stress")
        pick(on_hosts, **{name: emulated[name] for name in same})
        same = ("name", "path", "hops", "received", "expected", "delay_stretch")
        pick(on_hosts["receivers"][0], **{name: emulated["receivers"][0][name] for name in same})
    assert cli("report", "run", "emulated", "--out", "both").returncode == 0
    assert "emulated: overlay" in Path("both/report.html").read_text()


@pytest.mark.timed
def test_tree_e_with_one_tester_host_on_one_clock(tmp_path):
    routers = {"pc1": ["p1", "p4", "p7"], "pc2": ["p2", "p5"], "pc3": ["p3", "p6"]}
    with site(
        tmp_path, layout_of("tree_e", {"tester": ["tx", "rx1", "rx4", "rx6", "rx7"], **routers})
    ) as hosts:
        done = hosts.mcastlab("run", "tree_e", *TRIAL, "--out", "run")
    assert done.returncode == 0, done.stdout + done.stderr
    for trial, mode in zip(Results.read("run").trials, ["native", "overlay"], strict=True):
        assert [
            (trial.mode, receiver.received, receiver.clock.error_us) for receiver in trial.receivers
        ] == [(mode, 300, 0)] * 4
        assert "clock_error" not in warning_codes(trial)
        assert_seen_as_planned(trial, "tree_e")


@pytest.mark.timed
@pytest.mark.parametrize(
    "check",
    [
        anywhere.check_events_tests_and_captures,
        anywhere.check_benchmarks,
        anywhere.check_users_programs,
    ],
    ids=["events_tests_and_captures", "benchmarks", "users_programs"],
)
def test_as_in_the_emulator(tmp_path, check):
    with site(tmp_path, CHAIN) as hosts:
        check(hosts.mcastlab)


def test_routes_go_around_a_failure_by_the_model_and_by_the_hosts_own_frr(tmp_path):
    anywhere.write_two_cores()
    nodes = {"left": ["tx", "top", "near", "rx", "idle"], "right": ["far", "edge", "sw"]}
    with site(tmp_path, layout_of("cores.py", nodes)) as hosts:
        done = hosts.mcastlab("run", "cores.py", "--mode", "unicast", "--routing", "ospf")
        assert (done.returncode, "apt install frr" in done.stderr) == (3, True), done.stderr
        layers = f"-olowerdir=/usr:{programs.PRIVATE_FOLDER}/usr"
        for host in nodes:
            # As if its package were installed.
            hosts[host].run(["mount", "-t", "overlay", layers, "overlay", "/usr"], check=True)
        before = [state_of(hosts[name]) for name in nodes]
        anywhere.check_routing(hosts.mcastlab)
        assert [state_of(hosts[name]) for name in nodes] == before


def test_plugins_reach_hosts_that_do_not_have_their_files(tmp_path):
    with site(tmp_path, CHAIN) as hosts:
        hosts.environment["PYTHONPATH"] = plugins.install_repeater(tmp_path)
        plugins.check_all_kinds(hosts.mcastlab)
        log = Path("run/logs/command/p1.log").read_text()
        assert f"/opt/mcastlab-node/copies{Path.cwd()}/meshd.py --copies=3 tap0" in log
        assert hosts["left"].run(["test", "-e", "/var/tmp/ready"]).returncode == 1


def test_a_copied_or_installed_daemon_is_tried_on_each_host_before_anything_is_changed(tmp_path):
    (tmp_path / "libraries").mkdir()
    (tmp_path / "libraries/liblzo2.so.2").write_text("of another system")
    settings = {"right": [f"SetEnv=LD_LIBRARY_PATH={tmp_path}/libraries"]}
    with site(tmp_path, CHAIN, settings) as hosts:
        before = state_of(hosts["left"])
        flags = ["--variant", "tinc:overlay,forwarder=tinc", *TRIAL]

        def assert_refused(pattern):
            done = hosts.mcastlab("run", "chain_a", *flags)
            assert state_of(hosts["left"]) == before
            assert (done.returncode, "left" in done.stderr) == (3, False), done.stderr
            assert re.search(pattern, done.stderr), done.stderr

        # The stand-ins see this machine's programs, which may include tinc.
        hide = """
            for path in /usr/sbin/tincd /usr/local/sbin/tincd; do
                [ ! -e "$path" ] || mount --bind /dev/null "$path"
            done
        """
        for host in CHAIN:
            hosts[host].run(["sh", "-ec", hide], check=True)
        assert_refused(r"right has no tincd.*liblzo2")
        install = """
            exec 3<"$0"
            mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin
            install /dev/fd/3 /usr/local/sbin/tincd
        """
        hosts["right"].run(["sh", "-ec", install, programs.find("tincd")], check=True)
        assert_refused(r"right has a tincd of its own that does not start.*liblzo2")

        (tmp_path / "libraries/liblzo2.so.2").unlink()
        done = hosts.mcastlab("run", "chain_a", *flags, "--out", "run")
    assert done.returncode == 0, done.stderr
    assert Results.read("run").trials[0].receivers[0].received == 300


def test_plain_playbooks_change_nothing_twice_switch_modes_and_restore_the_hosts(tmp_path):
    with site(tmp_path, CHAIN) as hosts:
        left = hosts["left"]
        own_settings = """
            ip link set eth1 mtu 1400 up; ip link set eth2 up
            ip address add 192.0.2.1/24 dev eth1; ip address add 192.0.2.9/24 dev eth1
            ip route add 198.51.100.0/24 via 192.0.2.2 metric 7; ip route add 203.0.113.0/24 dev eth1 table 9
            ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:09 dev eth1
            tc qdisc add dev eth1 root handle 1: htb default 2
            tc class add dev eth1 parent 1: classid 1:2 htb rate 5mbit
            tc qdisc add dev eth1 parent 1:2 handle 5: tbf rate 1mbit burst 5000 limit 9000
            echo 2 >/proc/sys/net/ipv4/conf/eth1/rp_filter
        """
        left.run(["sh", "-ec", own_settings], check=True)
        wait_for(lambda: left.is_up("eth1"))
        before = [state_of(hosts[name]) for name in CHAIN]
        overlay = {
            "topology": "chain_a",
            "mode": "overlay",
            "options": f"--pps {PPS} --count 300",
            "out": "run",
        }

        assert changes(hosts.playbook("run", "--check", **overlay)) > 0
        assert [state_of(hosts[name]) for name in CHAIN] == before

        first = hosts.playbook("provision", "-vvv", **overlay)
        assert changes(first) > 0
        key = left.path("/run/mcastlab/nodes/p1/run/mcastlab/key").read_text()
        assert changes(hosts.playbook("provision", **overlay)) == 0
        measured = hosts.playbook("measure", **overlay)
        assert changes(measured) == 1
        assert stored("run")["trials"][0]["receivers"][0]["received"] == 300
        assert Path("run/report.html").exists()
        texts = [
            first.stdout,
            measured.stdout,
            *(path.read_text(errors="replace") for path in Path("run").rglob("*.*")),
        ]
        assert len(key) == 64
        assert not any(key in text for text in texts)
        assert processes_on(left, "p1") == ["mcastrelay"]

        native = overlay | {"mode": "native", "options": "--router nftables"}
        assert "not provisioned for this" in hosts.playbook("measure", **native).stdout
        assert changes(hosts.playbook("provision", **native)) > 0
        assert processes_on(left, "p1") == []
        assert "tap0" not in left.run(["ip", "-n", "mcastlab-p1", "link"], check=True).stdout
        assert (
            left.run(["find", "/opt", "/run", "-name", "key", "-o", "-name", "mcastrelay"]).stdout
            == ""
        )

        assert changes(hosts.playbook("teardown")) > 0
        wait_for(lambda: left.is_up("eth1"))
        assert [state_of(hosts[name]) for name in CHAIN] == before
        assert changes(hosts.playbook("teardown")) == 0


def test_nothing_is_changed_unless_all_is_as_the_inventory_says(tmp_path):
    layout = layout_of("chain_a", {"tester": ["tx", "rx2"], "routers": ["p1", "p2"]})
    with site(tmp_path, layout) as hosts:
        before = [state_of(hosts[name]) for name in layout]

        def refusal(tester, *flags):
            hosts.write_inventory(layout | {"tester": tester})
            done = hosts.mcastlab("run", "chain_a", *flags)
            assert done.returncode == 3, done.stderr
            assert [state_of(hosts[name]) for name in layout] == before
            return done.stderr

        said = refusal({"tx": {"p1": "eth2"}, "rx2": {"p2": "eth1"}})
        assert (
            "tester:eth2 (tx towards p1) should lead to routers:eth1 (p1 towards tx), "
            "but its cable leads to routers:eth4 (p2 towards rx2)."
        ) in said

        said = refusal({"tx": {"p1": "tester-eth0"}, "rx2": {"p2": "eth9"}}, "--delay", "1ms")
        assert "tester: tester-eth0 carries the ssh connection" in said
        assert "tester: eth9 does not exist" in said
        assert ("impairments need netem" in said) == bool(abilities.obstacle("netem"))

        hosts.write_inventory(host_keys="ask", control="/run/ssh-anew")
        done = hosts.mcastlab("run", "chain_a")
        assert (done.returncode, "Host key verification failed" in done.stderr) == (3, True), (
            done.stderr
        )

        with planted(hosts["routers"], "tcp dport 22 reject with tcp reset", hook="input"):
            assert "routers does not answer" in refusal(layout["tester"])


def test_a_host_that_fails_in_a_run_is_named_and_finished_trials_are_kept(tmp_path):
    Path("p.csv").write_text("payload_bytes,pps,count\n64,1000,100\n64,1000,3000\n")
    with site(tmp_path, CHAIN) as hosts:
        argv = hosts.mcastlab_argv(
            "run", "chain_a", "--mode", "unicast", "--profile", "p.csv", "--out", "run"
        )
        with hosts["controller"].popen(
            argv, env=hosts.environment, stdout=-1, stderr=-1, text=True
        ) as run:
            wait_for(lambda: Path("run/results.json").exists() and stored("run")["trials"], 300)
            with planted(hosts["right"], "tcp dport 22 reject with tcp reset", hook="input"):
                output, errors = run.communicate(timeout=300)
        assert (run.returncode, "right does not answer" in errors) == (3, True), errors
        assert "teardown.yml" in output
        assert state_of(hosts["left"])["files"] == ""
    results = stored("run")
    assert (results["status"], [trial["sent"] for trial in results["trials"]]) == ("failed", [100])
    assert "right" in results["error"]


def test_a_probe_that_stops_is_traced_to_its_hop(tmp_path):
    with site(tmp_path, CHAIN) as hosts:
        variables = {"topology": "chain_a", "mode": "unicast", "options": "--count 100"}
        assert changes(hosts.playbook("provision", **variables))
        hosts["right"].run(
            ["ip", "-n", "mcastlab-p2", "link", "set", "p2-eth1", "down"], check=True
        )
        done = hosts.playbook("measure", **variables)
    assert (done.returncode, "p2→rx2: the link is down" in done.stdout) == (2, True), done.stdout[
        -2000:
    ]


@pytest.mark.timed
def test_chronys_bound_is_read_and_a_false_claim_is_not_believed(tmp_path):
    with site(tmp_path, CHAIN, {"right": ["SetEnv=MCASTPERF_CLOCK_SHIFT=-2s"]}) as hosts:
        for name, source in (
            ("left", "local stratum 1"),
            ("right", f"server {hosts['left'].address} iburst minpoll -2"),
        ):
            # -x leaves the machine's clock alone.
            hosts[name].start(
                [
                    programs.find("chronyd"),
                    "-d",
                    "-x",
                    "-u",
                    "root",
                    source,
                    "allow",
                    "pidfile /run/chronyd.pid",
                ]
            )
            hosts[name].run(
                ["mount", "--bind", programs.PRIVATE_FOLDER / "usr/bin", "/usr/local/sbin"],
                check=True,
            )
        wait_for(
            lambda: (
                "Normal" in hosts["right"].run(["/usr/local/sbin/chronyc", "-n", "tracking"]).stdout
            )
        )
        options = "--count 100 --max-loss 0% --junit junit.xml"
        done = hosts.playbook("run", topology="chain_a", mode="unicast", options=options, out="run")
    assert changes(done)
    assert "loss at rx2" in Path("junit.xml").read_text()
    for node in ("tx", "rx2"):
        assert "ns, by chrony" in Path(f"run/logs/unicast/{node}.log").read_text()
    clock = Results.read("run").trials[0].receivers[0].clock
    assert (clock.source, abs(clock.offset_us + 2e6) <= clock.error_us) == ("frames", True)


@pytest.mark.timed
@pytest.mark.guest
def test_the_roles_for_smcroute_pimd_and_netem(tmp_path):
    Path("net.py").write_text(
        'from mcastlab import load\nnet = load("chain:1")\nnet.impair("p1", "rx1", delay="40ms")\n'
    )
    # One host plays all, because an emulated CPU takes seconds for each task on each.
    nodes = layout_of("chain:1", {"pc": ["tx", "p1", "rx1"]})["pc"]
    with guest_site(tmp_path, nodes) as (hosts, on_host):
        for router, daemon in (("smcroute", "smcrouted"), ("pimd", "pimd")):
            options = f"--router {router} --pps 200 --count 200"
            assert changes(
                hosts.playbook("run", topology="net.py", options=options, out="run", report=False)
            )
            names = "for pid in $(ip netns pids mcastlab-p1); do cat /proc/$pid/comm; done"
            assert on_host(names).split() == [daemon]
    for trial, router in zip(Results.read("run").trials, ("smcroute", "pimd"), strict=True):
        (receiver,) = trial.receivers
        assert (trial.forwarder, receiver.received, receiver.latency_us.min >= 40_000) == (
            router,
            200,
            True,
        )
