"""YAML declares what Python does, and its manual and its schemas say so truly."""

import inspect
import json
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from helpers import BIN, ROOT, cli

from mcastlab import InputError, Lab, Study, Topology, load
from mcastlab.experiment.studies import expand
from mcastlab.plan import make_plan
from mcastlab.spec import variant
from mcastlab.spec.app import App
from mcastlab.spec.catalog import load_study
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.modes import MODES
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.yaml_files import study_keys
from mcastlab.spec.yaml_files import topology_keys as keys

SAMPLES = ROOT / "tests" / "support" / "yaml_files"
MANUAL = (ROOT / "docs" / "yaml.md").read_text()
# Each call: its key, the record of an item, and where that has a parameter under another name.
# `None` is for one that is no key of the item: its own key in a table, or the topology's `name`.
CALLS = {
    "sender": ("senders", keys.NodeKeys, {}),
    "receiver": ("receivers", keys.NodeKeys, {}),
    "host": ("hosts", keys.NodeKeys, {}),
    "router": ("routers", keys.NodeKeys, {}),
    "lan": ("lans", keys.LanKeys, {"name": None}),
    "link": ("links", keys.LinkKeys, {"one": "ends", "other": "ends"}),
    "chain": ("chains", keys.ChainKeys, {}),
    "impair": ("impairments", keys.LinkChangeKeys, {"source": "ends", "target": "ends"}),
    "configure": ("configurations", None, {"router": None, "lines": None}),
    "app": ("apps", keys.AppKeys, {}),
    "container": ("containers", keys.ContainerKeys, {"node": None}),
    "from_graph": ("graph", keys.GraphKeys, {"graph": "file", "name": None}),
    "at": ("events", keys.EventKeys, {}),
    "churn": ("churn", keys.ChurnKeys, {}),
    "change_channels": ("channel_changes", keys.ChannelChangeKeys, {}),
}


def keywords(function):
    """Its parameters. Those that end in ** take the impairments."""
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "self":
            yield from SETTINGS if parameter.kind == parameter.VAR_KEYWORD else [name]


def lacking_in_yaml(kind, file):
    lacking = [name for name in keywords(kind) if name not in file.model_fields]
    for call, function in inspect.getmembers(kind, callable):
        if call.startswith("_"):
            continue
        key, record, renamed = CALLS.get(call, (None, None, {}))
        if key not in file.model_fields:
            lacking.append(call)
            continue
        wanted = {renamed.get(name, name) for name in keywords(function)} - {None}
        lacking += [
            f"{call}({name})" for name in wanted - set(record.model_fields if record else ())
        ]
    return lacking


def test_yaml_has_every_keyword_and_call():
    assert lacking_in_yaml(Topology, keys.TopologyKeys) == []
    assert lacking_in_yaml(Study, study_keys.StudyKeys) == []
    assert set(keys.ChainKeys.model_fields) - {"nodes"} == set(keys.LinkKeys.model_fields) - {
        "ends"
    }
    assert set(study_keys.VariantKeys.model_fields) == {"mode", *variant.LAB_OPTIONS}
    assert set(study_keys.OverlayKeys.model_fields) == {"tree", "fanout"}
    assert set(study_keys.TrafficKeys.model_fields) == set(keywords(Traffic.of))


def test_a_new_keyword_or_call_would_be_noticed():
    class Grown(Topology):
        def __init__(self, name, colour=None): ...
        def firewall(self, name): ...
        def host(self, name, *, peer=False, cpus=1): ...

    assert lacking_in_yaml(Grown, keys.TopologyKeys) == ["colour", "firewall", "host(cpus)"]


def every_key_in_python():
    def parents(peers):
        return {"b": "a", "c": "a", "desk": "b", "rx": "b"}

    net = Topology(
        "all of it",
        groups=["239.1.0.0/24", "ff0e::5"],
        rendezvous="b",
        tree=parents,
        routing="ospf",
        reroute="never",
        timers="4s",
    )
    net.sender("tx")
    for name in ("a", "b", "c", "plain"):
        net.router(name, peer=name != "plain")
    net.receiver("rx", peer=True)
    net.receiver("tv")
    net.host("desk", peer=True)
    net.link("tx", "a")
    chances = {"loss": "1%", "duplicate": "0.1%", "corrupt": "0.2%", "reorder": "0.3%"}
    timing = {"delay": "10ms", "jitter": "1ms", "rate": "50mbit", "queue": 200}
    net.link("a", "b", cost=7, mtu=1400, burst=2.5, **chances, **timing)
    net.chain("a", "plain", "c", cost=3, mtu=9000, delay="2ms")
    net.chain("c", "tv")
    switch = {"querier": False, "fast_leave": True, "flood": False, "expiry": "10s"}
    net.lan("office", "b", "rx", "desk", snooping=True, **switch)
    net.impair("b", "a", one_way=True, jitter=None, loss="3%")
    net.configure("a", "interface {b}", "ip pim drpriority 9")
    net.app("tx", ["/bin/echo", "one word"])
    net.app("desk", ["sleep", "010"])
    net.container("tv", "my/tv")
    net.container(
        "desk",
        "my/desk:1.0",
        command=["serve", "--fast"],
        environment={"DEBUG": "no", "VERSION": "1.10"},
        volumes=["/srv:/data:ro"],
        cpus=0.5,
        memory="256m",
        capabilities=["NET_RAW"],
    )
    net.at("1s", "link_down", "a", "b")
    net.at("2s", "impair", "a", "plain", one_way=True, loss="5%")
    net.at("3s", "join", "rx", group="239.1.0.9")
    net.churn("desk", present="1s", absent="2s", until="4s", by="crash", seed=5)
    net.change_channels("tv", groups=["239.1.0.1", "239.1.0.2"], every="1s", changes=3, seed=6)
    return net


def declared(thing, *left_out):
    return {name: value for name, value in vars(thing).items() if name not in ("origin", *left_out)}


def test_a_topology_with_every_key_is_the_same_as_in_python():
    path = SAMPLES / "every_key.yml"
    assert set(yaml.safe_load(path.read_text())) == set(keys.TopologyKeys.model_fields) - {"graph"}
    read, written = load(path), every_key_in_python()
    assert declared(read, "tree") == declared(written, "tree")
    for mode in MODES:
        assert make_plan(read, mode) == make_plan(written, mode)


def test_a_study_with_every_key_is_the_same_as_in_python():
    path = SAMPLES / "every_study_key.yml"
    assert set(yaml.safe_load(path.read_text())) == set(study_keys.StudyKeys.model_fields)
    pim = {"router": "frr", "rendezvous": "colo_a", "routing": "ospf", "timers": "2s"}
    wide = {"tree": "spt", "fanout": 8, "packing": "off", "auth": "off", "recover": "100ms"}
    written = Study(
        "all of it",
        topologies=["market_data"],
        modes=["native", "overlay"],
        routers=["auto"],
        variants={
            "ip": {"mode": "native"},
            "pim": {"mode": "native", "group": "239.2.0.1", **pim},
            "tinc": {"mode": "overlay", "forwarder": "tinc", "reroute": "1s", "delay": "4ms"},
            "wide": {"mode": "overlay", "datapath": "user", **wide},
        },
        impairments=[{}, {"rate": "100mbit"}],
        traffic=[{"payload": 100, "pps": 100, "count": 1000}, {"load": "1mbit", "duration": "6s"}],
        background=[None, "iperf3 SENDER FARTHEST --udp --bitrate 1M"],
        repeats=2,
        together=True,
        per_hop=True,
        overlay={"tunnel": "udp"},
        thresholds={"max_loss": "1%", "max_p99": "5ms", "max_outage": "1s", "max_unwanted": "0"}
        | {"max_channel_change": "2s"},
    )
    written.at("1s", "link_down", "colo_a", "site_a")
    written.churn("desk1", present="1s", absent="1s", until="3s")
    written.change_channels("desk2", groups=["239.2.0.1", "239.2.0.2"], every="1s", changes=2)
    read = load_study(path)
    assert declared(read) == declared(written)
    # So either resumes a run of the other, also where Python has no text.
    written.variants["wide"] |= {"packing": False, "auth": False}
    assert expand(read).digest == expand(written).digest


def test_options_and_thresholds_stay_the_text_that_was_typed(tmp_path):
    (path := tmp_path / "study.yml").write_text(
        "topologies: chain_a\n"
        "variants: {mine: {mode: overlay, command: 'd {a} {b} {c}', a: no, b: 1.10, c: 010}}\n"
        "overlay: {recover: ~}\n"
        "thresholds: {max_unwanted: 1e3, max_loss: null}\n"
    )
    study = load_study(path)
    assert [study.variants["mine"][name] for name in "abc"] == ["no", "1.10", "010"]
    assert study.overlay == {"recover": None}
    assert study.thresholds == {"max_unwanted": "1e3", "max_loss": None}


def test_a_python_topology_loads_nothing_of_yaml():
    script = "import sys, mcastlab; mcastlab.Lab('tree_e'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "mcastlab.spec.catalog" in modules
    assert [name for name in modules if "yaml" in name] == []


RING = {
    "nodes": [{"id": name} for name in "abcd"],
    "edges": [{"source": one, "target": other, "dist": 200} for one, other in ("ab", "bc", "cd")],
}


@pytest.mark.parametrize(
    "asked", [{}, {"receivers": 2, "peers": "hosts", "seed": 3}, {"receivers": ["c"], "peers": 2}]
)
def test_a_graph_is_the_same_as_in_python_and_other_keys_add_to_it(tmp_path, asked):
    (tmp_path / "ring.json").write_text(json.dumps(RING))
    written = Topology.from_graph(tmp_path / "ring.json", sender="a", name="net", **asked)
    written.routing = "hops"
    written.link("a", "d", cost=9)
    for source in ({"file": "ring.json"}, RING):
        more = {"name": "net", "routing": "hops", "links": [{"ends": ["a", "d"], "cost": 9}]}
        (path := tmp_path / "net.yaml").write_text(
            yaml.dump({"graph": {"sender": "a", **source, **asked}, **more})
        )
        assert declared(load(path), "backbone") == declared(written, "backbone")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder of files that name each other, seen from another folder."""
    (folder := tmp_path / "my project").joinpath("nets").mkdir(parents=True)
    (folder / "rows.csv").write_text("payload_bytes,pps,count\n64,10,7\n")
    (folder / "nets" / "pair.yml").write_text(
        "senders: [tx]\nreceivers: [rx]\nrouters: [r]\nchains: [[tx, r, rx]]\n"
        "containers: {rx: {image: tv, volumes: [media:/media]}}\n"
        "apps: [{node: tx, command: bin/feed ./in.ts ../up a/b}, {node: rx, command: ./play}]\n"
    )
    (folder / "study.yml").write_text(
        "topologies: [nets/pair.yml, 'tree:2,2']\ntraffic: rows.csv\n"
    )
    monkeypatch.chdir(tmp_path)
    return folder


def test_paths_are_relative_to_the_file_that_holds_them(project):
    experiment, nets = expand(load_study("my project/study.yml")), project / "nets"
    pair = load(nets / "pair.yml")
    plans = {blueprint.plan.topology: blueprint.plan for blueprint in experiment.blueprints}
    assert list(plans) == ["pair", "tree:2,2"]
    assert {cell.work.traffic.count for cell in experiment.cells} == {7}
    assert [App.of(*app).argv for app in pair.apps] == [
        (f"{nets}/bin/feed", f"{nets}/in.ts", f"{nets}/../up", "a/b"),
        ("./play",),
    ]
    assert plans["pair"].nodes["rx"].container.volumes[0].source == str(nets / "media")
    assert experiment.digest == expand(load_study(project / "study.yml")).digest


def test_a_file_in_the_working_folder_is_not_taken_for_one_beside_the_study(project):
    (project / "nets").rename("nets")
    with pytest.raises(
        InputError, match=r"line 1: 'nets/pair\.yml' is neither a file in .*project"
    ):
        expand(load_study(project / "study.yml"))


@pytest.mark.parametrize("name", ["net.py", "net"])
def test_a_yaml_study_runs_a_python_topology_only_when_allowed(tmp_path, name):
    mark = tmp_path / "ran"
    (tmp_path / name).write_text(
        f"open({str(mark)!r}, 'w').close()\nimport mcastlab\ntopology = mcastlab.load('chain_a')\n"
    )
    (path := tmp_path / "study.yml").write_text(f"topologies: [{name}]\n")
    with pytest.raises(InputError, match=r"line 1: .* runs no code.*--allow-python"):
        expand(load_study(path))
    assert not mark.exists()
    assert "6 trials" in cli("study", path, "--dry-run", "--allow-python").stdout
    assert mark.exists()


def test_the_library_and_the_commands_take_a_yaml_file():
    path = ROOT / "topologies" / "branch.yml"
    assert Lab(path, "overlay").plan == Lab("branch", "overlay").plan
    assert "desk2" in cli("inventory", path).stdout


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for text in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL):
        (folder / text.split()[1]).write_text(text)
    return folder


def test_the_manuals_examples_do_what_it_shows(examples):
    sessions = re.findall(r"```console\n\$ mcastlab (.*?)\n(.*?)```", MANUAL, re.DOTALL)
    for command, shown in sessions:
        done = cli(*shlex.split(command), cwd=examples)
        assert done.stdout + done.stderr == shown
    others = [
        path
        for path in examples.iterdir()
        if all(path.name not in command for command, _ in sessions)
    ]
    assert len(sessions) >= 2
    assert len(others) >= 3
    for path in others:
        assert all(Lab(path, mode).plan.paths for mode in MODES)


def test_the_manual_names_every_key_of_a_topology():
    records = [keys.TopologyKeys, *(record for _, record, _ in CALLS.values() if record)]
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", MANUAL))))
    assert {key for record in records for key in record.model_fields} - quoted - set(
        SETTINGS
    ) == set()


WRONG = {
    "topology": [
        "recievers: [rx]",
        "senders: [1st]",
        "links: [[a, b, c]]",
        "links: [{delay: 5ms}]",
        "links: [{ends: [a, b], delay: 5}]",
        "links: [{ends: [a, b], loss: 5ms}]",
        "links: [{ends: [a, b], mtu: 100}]",
        "lans: {sw: {snooping: maybe}}",
        "routing: bgp",
        "events: [{time: 1s, action: explode, nodes: [a]}]",
        "topologies: [tree_e]",
    ],
    "study": [
        "name: nothing",
        "{topologies: tree_e, repeats: 0}",
        "{topologies: tree_e, variants: {a: {tunnel: tcp}}}",
        "{topologies: tree_e, traffic: [{pps: fast}]}",
        "{topologies: [{sendrs: [tx]}]}",
        "{topologies: tree_e, overlay: {tunel: tcp}}",
        "{topologies: tree_e, variants: {a: {mode: overlay, tunnel: sctp}}}",
        "{topologies: tree_e, variants: {a: {mode: overlay, k: [1]}}}",
        "{topologies: tree_e, thresholds: {max_p98: 5ms}}",
        "{topologies: tree_e, thresholds: {max_loss: 5ms}}",
    ],
}


@pytest.mark.parametrize("kind", WRONG)
def test_the_schema_passes_good_files_and_fails_bad_ones(kind, examples, tmp_path):
    (schema := tmp_path / "schema.json").write_text(cli("schema", kind).stdout)
    folders = (examples, SAMPLES, ROOT / "topologies", ROOT / "studies")
    good = [
        path
        for folder in folders
        for path in folder.glob("*.yml")
        if ("\ntopologies:" in path.read_text()) == (kind == "study") and path.stem != "faulty"
    ]
    bad = [tmp_path / f"{number}.yml" for number in range(len(WRONG[kind]))]
    for path, text in zip(bad, WRONG[kind], strict=True):
        path.write_text(text)
    argv = [BIN / "check-jsonschema", "--output-format", "json", "--schemafile", schema]
    verdict = json.loads(subprocess.run([*argv, *good, *bad], capture_output=True).stdout)
    assert len(good) >= 3
    assert verdict["parse_errors"] == []
    assert {error["filename"] for error in verdict["errors"]} == set(map(str, bad))
