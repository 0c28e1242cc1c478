"""Forwarders from outside the package: how they are found, and what follows from their declaration."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

import plugins
import pytest
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st

from mcastlab import InputError, Lab, Study, load
from mcastlab.experiment.studies import expand
from mcastlab.forwarders import Forwarder, Option, Service, ServiceDaemon, Setup, Time
from mcastlab.forwarders.choice import wanted_forwarder
from mcastlab.forwarders.files import files_to_copy, using_copies
from mcastlab.forwarders.planning import located, plan_variant
from mcastlab.spec.catalog import load_study
from mcastlab.spec.variant import Variant

OPTIONS = [
    Option("k", int, default=2, limits=(1, 9)),
    Option("share", float),
    Option("pause", Time, default="5ms"),
    Option("fast", bool, default=False),
    Option("cipher", ("none", "aes")),
]
MESH = Forwarder("mesh", "overlay", lambda plan, node: None, options=OPTIONS, tree="mesh")


def daemons(text, topology="chain_b"):
    plan = plan_variant(located(Variant.parse(f"mine:overlay,command={text}")), load(topology))
    forwarder = wanted_forwarder(plan, "command")
    services = {name: forwarder.service(plan, plan.nodes[name]) for name in plan.parents()}
    return plan, {name: service.daemons[0].argv for name, service in services.items()}


def test_a_plan_has_only_its_forwarders_options_read_alike_from_text_and_values():
    typed = Lab("chain_a", "overlay", forwarder=MESH, k="3", share="0.5", fast="Yes").plan
    assert typed == Lab("chain_a", "overlay", forwarder=MESH, k=3.0, share=0.5, fast=True).plan
    assert typed.options == {"k": 3, "share": 0.5, "pause": 0.005, "fast": True, "cipher": None}
    assert list(Lab("chain_a", "overlay", forwarder="tinc").plan.options) == ["tunnel", "auth"]
    assert Lab("chain_a", "native", tunnel="tcp").plan.options == {}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"k": 10}, "k must be a whole number from 1 to 9"),
        ({"k": "2.5"}, "k must be a whole number"),
        ({"k": True}, "k must be a whole number"),
        ({"share": "nan"}, "share must be a number"),
        ({"pause": 5}, "pause: 5 is not a time"),
        ({"cipher": "des"}, "cipher must be one of none, aes"),
        ({"shares": 1}, "no option of the lab or of mesh. Did you mean share"),
        ({"packing": False}, "packing is an option of mcastrelay, not of mesh"),
        ({"tree": "mst"}, "tree is no option of mesh, whose peers form a mesh"),
    ],
)
def test_an_option_that_is_wrong_or_lacking_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        Lab("chain_a", "overlay", forwarder=MESH, **options)


def test_a_runs_option_goes_to_those_that_have_it_and_must_reach_one():
    def options(*forwarders, **overlay):
        variants = {f"v{n}": {"mode": "overlay", "forwarder": f} for n, f in enumerate(forwarders)}
        study = Study("s", topologies="chain_a", variants=variants, overlay=overlay)
        return [network.plan.options for network in expand(study).blueprints]

    relay, mesh = options("mcastrelay", MESH, packing=False, k=4, tree="mst")
    assert (relay["packing"], "k" in relay, mesh["k"], "packing" in mesh) == (
        False,
        False,
        4,
        False,
    )
    for lacking in ({"packing": False}, {"tree": "mst"}, {"kk": 1}):
        with pytest.raises(InputError, match="of mesh"):
            options(MESH, **lacking)


def test_a_mesh_goes_straight_from_each_sender():
    net = load("chain_b")
    net.link("p3", net.sender("tx3"))
    plan = Lab(net, "overlay", forwarder=Forwarder("m", "overlay", MESH.setup, tree="mesh")).plan
    assert [path.relays for path in plan.paths] == [["p1", "p4"], ["p3", "p4"]]


def test_a_commands_fields_become_words():
    Path("my meshd").touch()
    plan, argv = daemons(
        "'./my meshd' {tap} {node} {parent} -c={children}:9 {peers} k{k} ${x} {},k=02"
    )
    p1, p2, p3, p4 = map(plan.address, plan.parents())
    program, end = str(Path.cwd() / "my meshd"), ["k02", "${x}", "{}"]
    assert argv["p1"] == [program, "tap0", "p1", "", f"-c={p2}:9", p2, p3, p4, *end]
    assert argv["p4"] == [program, "tap0", "p4", p3, p1, p2, p3, *end]


def test_a_command_keeps_its_commas_and_its_options_stay_text():
    plan, argv = daemons("d a,b 'c,d=e' {k} {name},k=2,name=$(x) {peers}", "chain_a")
    assert argv["p1"] == ["d", "a,b", "c,d=e", "2", "$(x) {peers}"]
    assert [plan.option_labels[name].kind for name in ("k", "name")] == ["number", "word"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "command must be a line"),
        ("d 'x", "no closing quotation"),
        ("d {k}", "needs k=VALUE"),
        ("d {tap},k=2", "'k' is no option"),
        ("d {delay},delay=1ms", "delay is one of the lab's own"),
        ("d,forwarder=tinc", "not both"),
        ("./meshd {tap}", "meshd is no file"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(text, words):
    with pytest.raises(InputError, match=words):
        daemons(text)


@given(st.lists(st.sampled_from([*" ,='\"\\{}$/.\0\né", "{k}", "{peers}", "k", "1", "tap"])))
def test_any_command_gives_words_or_a_clear_error(parts):
    with suppress(InputError):
        plan, argv = daemons("".join(parts), "chain_a")
        assert len(argv["p1"]) == len(shlex.split(plan.options["command"]))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (None, "mesh.py: No such file"),
        ("x = 1", "a variable named FORWARDER"),
        ("def (", "mesh.py, line 2"),
        ("FORWARDER = Forwarder('m', 'native', print)", "the mode for m"),
        (
            "FORWARDER = Forwarder('m', 'overlay', lambda p, n: p.options['k'])",
            "KeyError in .*line 2",
        ),
        ("FORWARDER = Forwarder('m', 'overlay', lambda p, n: ['d'])", "must return a Setup"),
        (
            "FORWARDER = Forwarder('m', 'overlay', lambda p, n: Setup(daemon='d x'))",
            "list of words",
        ),
        (
            "FORWARDER = Forwarder('m', 'overlay', print, options=[Option('loss', int)])",
            "lab's own",
        ),
        ("FORWARDER = Forwarder('m', 'overlay', print, counters={'a': 'A'})", "no read_counters"),
        ("FORWARDER = Forwarder('m', 'overlay', print, needs=('tun',))", "must be one of"),
        ("FORWARDER = Forwarder('m', 'overlay', print, programs=('d'))", "must be a tuple"),
        ("FORWARDER = Forwarder('m', 'overlay', print, counters=['a'])", "must be a dictionary"),
        ("Forwarder('m', 'overlay', print, options=[Option('k', int)] * 2)", "two options"),
        ("FORWARDER = Forwarder('m', 'overlay', print, tunnels=id)", "must return a Tunnels"),
        ("FORWARDER = Forwarder('m', 'overlay', print, needs_for=lambda p: ['tun'])", "one of"),
        ("FORWARDER = Forwarder('m', 'overlay', print, tunnel_frames=id)", "m raised TypeError"),
        ("Setup(files={'/run/conf': ['line']})", "must be given as text"),
        ("Service(daemons=[['meshd']])", "must be a ServiceDaemon"),
        ("ServiceDaemon([])", "command is empty"),
        ("Option('k', int, default='many')", "k must be a whole number"),
    ],
)
def test_a_faulty_file_is_refused_before_anything_is_built(code, words):
    if code:
        Path("mesh.py").write_text(f"from mcastlab.forwarders import *\n{code}\n")
    with pytest.raises(InputError, match=words):
        Lab("chain_a", "overlay", forwarder=Path("mesh.py"))


def test_a_yaml_study_finds_files_beside_it_and_runs_python_only_if_allowed(monkeypatch):
    plugins.write_files()
    variants = {name: {"mode": "overlay"} | plugins.VARIANTS[name] for name in ("file", "command")}
    Path("study.yml").write_text(json.dumps({"topologies": "chain_a", "variants": variants}))
    folder = Path.cwd()
    monkeypatch.chdir("/")
    with pytest.raises(InputError, match=r"line 1: .*--allow-python"):
        expand(load_study(folder / "study.yml"))
    by_file, by_command = expand(load_study(folder / "study.yml"), allow_python=True).blueprints
    assert (by_file.forwarder, by_command.plan.options["k"]) == (f"{folder}/tree.py", 3)
    assert f"{folder}/meshd.py" in by_command.plan.options["command"]


def test_other_machines_get_the_users_files_and_not_the_systems():
    script, helper, config = (Path(name).absolute() for name in ("d.py", "routing.py", "d.conf"))
    script.write_text("import routing")
    helper.touch()
    config.touch()
    setup = Setup(daemon=["/bin/sh", script, f"{script}.log"], files={"/run/a": f"use {config}"})
    forwarder = Forwarder("m", "overlay", lambda plan, node: setup, source="m")
    plan = Lab("chain_a", "overlay", forwarder=forwarder).plan
    copies = files_to_copy(forwarder, plan)
    assert set(map(Path, copies)) == {script, helper, config}
    service = using_copies(forwarder, copies, Path("/there")).service(plan, plan.nodes["p1"])
    assert service.daemons[0].argv == ["/bin/sh", f"/there{script}", f"{script}.log"]
    assert service.files == {"/run/a": f"use /there{config}"}


def test_a_package_gives_a_flag_and_a_key_and_a_broken_one_troubles_nobody_else(monkeypatch):
    site = plugins.install_repeater(Path.cwd())
    monkeypatch.setenv("PYTHONPATH", site)
    with next(Path(site).glob("*.dist-info/entry_points.txt")).open("a") as entries:
        entries.write("broken = gone:FORWARDER\n")
    flags = ["--variant=a:overlay,forwarder=repeater", "--variant=b:overlay", "--copies=3"]
    plans = json.loads(cli("plan", "chain_a", "--json", *flags).stdout)["plans"]
    assert (plans["a"]["options"], "copies" in plans["b"]["options"]) == ({"copies": 3}, False)
    assert "how often a frame is sent" in cli("schema", "study").stdout
    done = cli("plan", "chain_a", "--variant=a:overlay,forwarder=broken")
    assert (done.returncode, "No module named 'gone'" in done.stderr) == (2, True)


def test_the_scripts_that_test_a_daemon_are_copied_too(tmp_path):
    ready, connected = tmp_path / "ready.sh", tmp_path / "connected.sh"
    ready.touch()
    connected.touch()
    service = Service(daemons=[ServiceDaemon(["meshd"], [ready])], connected=["sh", connected])
    mesh = Forwarder("mesh", "overlay", lambda plan, node: service, source="mesh")
    plan = plan_variant(Variant("overlay"), load("chain_a"))
    assert files_to_copy(mesh, plan).keys() == {str(ready), str(connected)}
