"""YAML's traps give what was meant or a clear message, and each error has its line."""

import contextlib
import re

import pytest
import yaml
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from mcastlab import InputError, Lab, load
from mcastlab.experiment.studies import expand
from mcastlab.plan import make_plan
from mcastlab.spec.catalog import load_study

NETWORK = """\
senders: [tx]
routers: [a, b]
receivers: [rx]
chains:
  - [tx, a]
  - [b, rx]
"""
SOUND = NETWORK + "links:\n  - {ends: [a, b], delay: 5ms}\n"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(content, name="net.yml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


def problems_of(work, *arguments, **keywords):
    with pytest.raises(InputError) as caught:
        work(*arguments, **keywords)
    return caught.value.problems


def assert_marked_lines_are_told(text, problems):
    """Each line that ends in `# words` has one problem with those words, and no other line has any."""
    marks = [
        (f"net.yml, line {number}: ", line.partition("  # ")[2])
        for number, line in enumerate(text.splitlines(), 1)
        if "  # " in line
    ]
    assert len(problems) == len(marks), "\n".join(problems)
    for problem, (place, words) in zip(problems, marks, strict=True):
        assert problem.startswith(place)
        assert words in problem


FAULTY_TOPOLOGY = """\
groups:
  - 239.1.1.1
  - 10.0.0.1  # is not multicast
routing: ospff  # routing must be one of
timers: 1:30  # timers must be
reroute: 5  # with its unit
tree: mts  # tree must be one of
rendezvous: tx  # is not a router
sender: [tx]  # Did you mean senders?
routers:
  - a
  - {name: b, per: yes}  # Did you mean peer?
  - 010  # '010' is no node name
receivers:
  - rx
  - far  # far is unreachable
  - rx  # more than one rx
links:
  - [tx, a]
  - [a, "010"]
  - ends: [a, b]
    delay: 15  # delay: '15' is not a time
    loss: 15  # loss: '15' is not a percentage
    cost: 0  # cost must be
    mtu: 1e2  # not 100
  - [a, tx]  # is there twice
  - {ends: [tx, b], jitter: 1ms}  # jitter needs a delay
chains:
  - - a
    - bb  # no node 'bb'
lans:
  office:
    members:
      - b
      - rx
      - desk  # no node 'desk'
    flood: false  # flood needs snooping: true
impairments:
  - {ends: [tx, rx], loss: 1%}  # no such link
events:
  - [1s, kill, a]
  - [2s, kill, a]  # that is so already
  - time: 1s
    action: explode  # the action must be
    nodes: a
churn:
  present: 1s
  absent: 0s  # absent must be
  until: 5s
channel_changes: {groups: [239.1.1.1], every: 1s, changes: 1}  # two or more groups
apps:
  - {node: tx, command: a | b}  # no shell runs
containers:
  nobody: image  # no such node
  rx:
    image: image
    memory: 5  # is not a size
configurations:
  a:
    - interface {b}
    - interface {rx}  # no link to 'rx'
"""
FAULTY_STUDY = """\
topologies:
  - chain_a
  - tree_ee  # Did you mean tree_e?
  - tree:4  # quote it
  - geant.graphml  # graph: {file: geant.graphml
  - graph: {file: none.gml, sender: a}  # No such file
  - chain_a  # two topologies are named
variants:
  ip: native
  odd: natve  # the mode of odd
  wide:
    mode: overlay
    fanout: 0  # fanout must be
  tcp:  # tunnel is for overlay mode
    mode: native
    tunnel: tcp
  slow:
    mode: overlay
    latency: 5ms  # there is no key 'latency' here. Did you mean delay?
    tunel: tcp  # there is no key 'tunel' here. Did you mean tunnel?
    datapath: fast  # datapath must be one of
  bare: {mod: native}  # Did you mean mode?
  boxed: {mode: native, runtime: docker}  # use --runtime
impairments:
  - loss: 5%
  - delay: 5ms
    loss: 5  # is not a percentage
traffic:
  - {pps: 10}
  - pps: 10
    payload: 1  # payload must be
background:
  - null
  - iperf3 tx nobody  # no node 'nobody'
repeats: 0  # repeats must be
overlay:
  auth: off
  recovr: 1s  # there is no key 'recovr' here. Did you mean recover?
thresholds:
  max_outage:  # max_outage has no value
  max_loss: 1  # is not a percentage
  max_p98: 5ms  # Did you mean max_p99?
"""


@pytest.mark.filterwarnings("ignore::mcastlab.errors.InputWarning")
@pytest.mark.parametrize("use", [load, Lab])
def test_all_errors_of_a_topology_come_at_once_each_with_its_line(saved, use):
    assert_marked_lines_are_told(FAULTY_TOPOLOGY, problems_of(use, saved(FAULTY_TOPOLOGY)))


def test_all_errors_of_a_study_come_at_once_each_with_its_line(saved):
    study = load_study(saved(FAULTY_STUDY))
    assert_marked_lines_are_told(FAULTY_STUDY, problems_of(expand, study))


def test_a_studys_errors_name_the_file_that_holds_them(saved):
    saved(SOUND + "events: [[1s, kill, c]]\n")
    study = load_study(saved("topologies: net.yml\nevents: [[1s, kill, d]]\n", "study.yml"))
    own, added = problems_of(expand, study)
    assert own.startswith("net.yml, line 9: kill c")
    assert added.startswith("study.yml, line 2: net: kill d")


def test_the_file_is_not_blamed_for_what_overrides_it(saved):
    name = saved(SOUND + "timers: fast\ntree: mst\nrendezvous: a\n")
    problems = problems_of(Lab, name, timers="x", tree="x", rendezvous="x", group="x", delay="x")
    assert len(problems) == 5
    assert [problem for problem in problems if name in problem] == []


@pytest.mark.parametrize(
    "text",
    [
        SOUND + "tree: {parents: {b: c}}  # 'c' is no peer",
        SOUND + "events:\n - [1s, kill, a]\n - {time: 1s, action: join, nodes: rx, group: 239.9.9.9}  # does not route",
        SOUND.replace("[a, b]\nreceivers: [rx]", "[a, {name: b, peer: no}]\nreceivers: [rx]  # peer: true"),
    ],
)  # fmt: skip
def test_errors_of_the_plans_later_steps_have_lines_too(saved, text):
    assert_marked_lines_are_told(text, problems_of(Lab, saved(text), "overlay")[:1])


@pytest.mark.parametrize("name", ["no", "on", "Yes", "null", "true", "y", "NaN", "e1"])
def test_a_name_stays_a_name(saved, name):
    plan = Lab(saved(re.sub(r"\ba\b", name, SOUND))).plan
    assert plan.nodes[name].role == "router"


@pytest.mark.parametrize(
    ("text", "cost"), [("010", 10), ("1e3", 1000), ("1_000", 1000), ("8.0", 8), ("'7'", 7)]
)
def test_a_number_is_decimal(saved, text, cost):
    assert load(saved(SOUND.replace("delay: 5ms", f"cost: {text}"))).link_options["a", "b"] == {
        "cost": cost,
        "mtu": None,
    }


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + SOUND).encode(),
        SOUND.replace("\n", "\r\n").encode(),
        SOUND.replace("\n", "\r\n").encode("utf-16"),
        SOUND.replace(": ", ":\t").replace("\n", "\t\n"),
        f"%YAML 1.2\n---\n{SOUND}...\n",
        f"---\n{SOUND}---\n",
        SOUND + "hosts:\nlans:\nrendezvous: ~\n",
        SOUND.replace("[tx]", "tx").replace("5ms", "!!str 5 ms"),
        NETWORK
        + "x-a: &a {delay: 5ms}\nx-b: &b {delay: 9ms}\nlinks: [{<<: [*a, *b], ends: [a, b]}]",
        NETWORK + "x-a: &a {delay: 9ms, ends: [a, b]}\nlinks: [{delay: 5ms, <<: *a}]",
    ],
)
def test_other_ways_to_write_a_file_give_the_same_plan(saved, content):
    assert Lab(saved(content, "net.YAML")).plan == Lab(saved(SOUND)).plan


BOMB = "x-0: &a0 [a, a, a, a, a, a, a, a, a]\n" + "".join(
    f"x-{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]\n" for level in range(12)
)
REFUSED = {
    "twice": (
        SOUND + "routers: [a]\nlinks: []",
        "line 9: 'routers' is given twice, first on line 2",
    ),
    "twice within": (SOUND.replace("5ms", "5ms, delay: 6ms"), "line 8: 'delay' is given twice"),
    "tab": (SOUND.replace("  - [b", "\t- [b"), "line 6: a tab indents"),
    "sexagesimal": (
        SOUND.replace("delay: 5ms", "cost: 1:30"),
        "line 8: cost takes a decimal number",
    ),
    "hexadecimal": (
        SOUND.replace("delay: 5ms", "cost: 0x10"),
        "line 8: cost takes a decimal number",
    ),
    "no-break space": (SOUND.replace("routers: ", "routers:\xa0"), "line 2: a no-break space"),
    "fence": (f"```yaml\n{SOUND}```", "line 1: this is not YAML.*```yaml"),
    "NUL": ('graph: {file: "\\0", sender: a}', "line 1: .* NUL"),
    "clock time": (SOUND.replace("5ms", "1:30"), "line 8: .*'1:30' is not a time"),
    "comma": (SOUND.replace("delay: 5ms", "cost: 1,000"), "line 8: .* a comma ends a value"),
    "no space": (SOUND.replace("delay: 5ms", "delay:5ms"), "line 8: .* space after the colon"),
    "no value": (SOUND.replace("5ms", ""), "line 8: delay has no value"),
    "no switch": (SOUND + "lans: {sw: {snooping: 1}}", "line 9: snooping takes true or false"),
    "mixed forms": (NETWORK + "links: [[a, b, delay: 5ms]]", "line 7: .* long form"),
    "no ends": (NETWORK + "links: [{delay: 5ms}]", "line 7: each of links needs ends"),
    "open bracket": (SOUND.replace("[tx]", "[tx"), "line 2: this is not YAML: .* from line 1"),
    "empty": ("", "is empty"),
    "comments": ("# nothing\n---\n", "is empty"),
    "list": ("- tx\n", "line 1: a topology takes keys"),
    "two documents": (f"{SOUND}---\n{SOUND}", "line 10: a second document"),
    "study": ("name: s\ntopologies: [tree_e]", "line 2: this is a study"),
    "tag": ("name: !!python/object/apply:os.mkdir [ran]", "line 1: the tag .* runs no code"),
    "unknown alias": (SOUND + "hosts: *all", r"line 9: \*all needs an anchor"),
    "loop": ("hosts: &all [*all]", r"line 1: \*all needs an anchor"),
    "merge": (SOUND + "<<: text", "line 9: << takes a mapping"),
    "list as key": ("[a, b]: c", "line 1: a key is text"),
    "bomb": (BOMB, "line 6: with its aliases written out"),
    "bomb of text": (f"x-a: &a {'a' * 10**6}\nhosts: [{'*a, ' * 99}]", "line 2: with its aliases"),
    "deep": ("[" * 50 + "]" * 50, "line 1: this is nested past"),
    "very deep": ("[" * 100_000, "line 1: .*nest"),
    "large": ("#" * (5 << 20), "past the limit of 4 MiB"),
    "many errors": ("".join(f"key{n}: 1\n" for n in range(5000)), "101 problems(?s:.*)has more"),
    "many in the plan": (
        SOUND + "events:\n" + "- [1s, kill, c]\n" * 500,
        "line 110: the checks stop",
    ),
    "latin-1": (b"senders: [tx]\n# Z\xfcrich\n", "line 2: .* UTF-8"),
    "graph without sender": ("graph: {file: g.gml}", "^net.yml, line 1: graph needs sender.$"),
    "graph of nothing": ("graph: {sender: a}", "line 1: graph needs either"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_trap_is_refused_with_its_cause(saved, tmp_path, case):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        Lab(saved(content))
    assert [path.name for path in tmp_path.iterdir()] == ["net.yml"]


@pytest.mark.parametrize("key", ["overlay", "thresholds"])
def test_unknown_keys_of_an_open_mapping_stop_at_the_limit(saved, key):
    text = f"topologies: chain_a\n{key}:\n" + "".join(f"  k{n}: 1\n" for n in range(5000))
    problems = problems_of(expand, load_study(saved(text)))
    assert 100 < len(problems) < 105
    assert any("the checks stop here" in problem for problem in problems)


def test_a_topology_is_no_study(saved):
    with pytest.raises(InputError, match=r"this is a topology.*mcastlab run net\.yml"):
        load_study(saved(SOUND))


def slots(value):
    """Each container in it, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


ODD = [None, "", "x", -1, 0, 1.5, 1e99, True, "\0", "a\nb", [], [[]], [None], ["a"], {}, {"a": {}}]


@pytest.mark.filterwarnings("ignore::mcastlab.errors.InputWarning")
@pytest.mark.parametrize("sample", ["every_key.yml", "every_study_key.yml"])
@settings(max_examples=25)
@given(data=st.data())
def test_any_value_in_any_place_is_taken_or_is_bad_input(tmp_path_factory, sample, data):
    text = (ROOT / "tests" / "support" / "yaml_files" / sample).read_text()
    document = yaml.load(text, yaml.CSafeLoader)
    container, key = data.draw(st.sampled_from(list(slots(document))))
    container[key] = data.draw(st.sampled_from(ODD))
    (path := tmp_path_factory.getbasetemp() / sample).write_text(yaml.dump(document))
    with contextlib.suppress(InputError):
        expand(load_study(path)) if "study" in sample else make_plan(load(path), "overlay")
