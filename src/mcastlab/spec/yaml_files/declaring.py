"""Makes the calls that a YAML file stands for, and notes the line of each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from mcastlab.errors import InputError, Problems
from mcastlab.spec.app import App
from mcastlab.spec.limits import MAX_YAML_FAULTS
from mcastlab.spec.origin import Origin, Place
from mcastlab.spec.study import Study
from mcastlab.spec.topology import Topology
from mcastlab.spec.trees import Peers
from mcastlab.spec.yaml_files.document import read_document
from mcastlab.spec.yaml_files.keys import Keys
from mcastlab.spec.yaml_files.topology_keys import TopologyKeys
from mcastlab.spec.yaml_files.validation import TooManyFaults, YamlValue

_TOPOLOGY_KEYWORDS = ("groups", "rendezvous", "tree", "routing", "reroute", "timers")
_SCHEDULE_KEYS = ("events", "churn", "channel_changes")
# The attributes of a topology that its calls add to.
_DECLARED = ("nodes", "links", "impairments", "switches", "router_lines", "apps", "containers")


class _LineRecorder:
    """Records the place of each item that a call adds to the given attributes of `target`."""

    def __init__(self, target: Topology | Study, attributes: Sequence[str]) -> None:
        self._target = target
        self.places: dict[str, list[Place]] = {attribute: [] for attribute in attributes}

    def note(self, place: Place) -> None:
        for attribute, places in self.places.items():
            places += [place] * (len(getattr(self._target, attribute)) - len(places))

    def each(self, section: Place) -> Iterator[Any]:
        """Yields each value in a section, and notes its place for what is declared meanwhile."""
        for place in section.parts.values():
            yield place.value
            self.note(place)


def _with_tree(keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns the keywords with a tree's written-out parents turned into a rule."""

    # Reports call a rule by its function's name.
    def parents(_: Peers) -> Any:
        return keywords["tree"]["parents"]

    return keywords | {"tree": parents} if isinstance(keywords.get("tree"), dict) else keywords


def _declare_events(
    target: Topology | Study, key: str, section: Place, lines: _LineRecorder
) -> None:
    for given in lines.each(section):
        nodes = given.pop("nodes", [])
        if key == "events":
            target.at(given.pop("time"), given.pop("action"), *nodes, **given)
        else:
            (target.churn if key == "churn" else target.change_channels)(*nodes, **given)


def _from_graph(graph: Place, folder: Path) -> Topology:
    keywords = graph.value
    data = {key: keywords.pop(key) for key in ("nodes", "edges") if key in keywords}
    if ("file" in keywords) == bool(data):
        raise InputError("graph needs either a file, or nodes and edges.")
    return Topology.from_graph(data or folder / keywords.pop("file"), **keywords)


def _command_beside(command: Sequence[str] | str, folder: Path) -> Sequence[str] | str:
    """Makes relative paths start at `folder`: a program with a slash, and words with ./ or ../"""
    # The plan's checks report what is wrong with a command.
    with suppress(InputError):
        return [
            f"{folder}/{word.removeprefix('./')}"
            if word.startswith(("./", "../")) or (index == 0 and word.find("/") > 0)
            else word
            for index, word in enumerate(App.of("", command).argv)
        ]
    return command


def _volume_beside(volume: str, folder: Path) -> str:
    is_relative = volume.find(":/") > 0 and not volume.startswith("/")
    return f"{folder}/{volume}" if is_relative else volume


def _declare_network(net: Topology, whole: Place, lines: _LineRecorder) -> None:
    """Declares nodes, links and events. Their order in the file settles addresses and routes."""
    roles: dict[str, Callable[..., object]] = {
        "senders": net.sender,
        "receivers": net.receiver,
        "hosts": net.host,
        "routers": net.router,
    }
    for key, section in whole.parts.items():
        if key in _SCHEDULE_KEYS:
            _declare_events(net, key, section, lines)
        elif key in roles:
            for given in lines.each(section):
                roles[key](**given)
        elif key == "lans":
            for name, entry in section.parts.items():
                _declare_lan(net, name, entry, lines)
        elif key in ("links", "chains"):
            for entry in section.content:
                _declare_chain(net, entry, "ends" if key == "links" else "nodes", lines)
    # These come after the links wherever they stand, as they change what a link was given.
    for given in lines.each(whole["impairments"]):
        net.impair(*given.pop("ends"), **given)
    for router, entry in whole["configurations"].parts.items():
        for line in lines.each(entry):
            net.configure(router, line)


def _declare_lan(net: Topology, name: str, entry: Place, lines: _LineRecorder) -> None:
    net.lan(name, **{key: value for key, value in entry.value.items() if key != "members"})
    lines.note(entry)
    for member in lines.each(entry["members"]):
        net.link(name, member)


def _declare_chain(net: Topology, entry: Place, key: str, lines: _LineRecorder) -> None:
    for ends in pairwise(entry[key].content):
        link = entry.holding({**entry.parts, key: entry.holding([*ends])})
        given = link.value
        net.link(*given.pop(key), **given)
        lines.note(link)


def _declare_programs(net: Topology, whole: Place, folder: Path, lines: _LineRecorder) -> None:
    for node, entry in whole["containers"].parts.items():
        given = entry.value
        if "volumes" in given:
            given["volumes"] = [_volume_beside(path, folder) for path in given["volumes"]]
        net.container(node, **given)
        lines.note(entry)
    for given in lines.each(whole["apps"]):
        # In an image of the user's own, a path is that image's.
        if given["node"] not in net.containers:
            given["command"] = _command_beside(given["command"], folder)
        net.app(**given)


def _topology(whole: Place, name: str, folder: Path, faults: Problems) -> Topology | None:
    """Returns the topology that `whole` declares, or `None` if its graph cannot be read."""
    net = None if "graph" in whole.parts else Topology(name)
    if net is None:
        with whole["graph"].blamed(faults):
            net = _from_graph(whole["graph"], folder)
        if net is None:
            return None
    for keyword, value in _with_tree(whole.only("name", *_TOPOLOGY_KEYWORDS).value).items():
        setattr(net, keyword, value)
    lines = _LineRecorder(net, (*_DECLARED, "events"))
    lines.note(whole["graph"])
    _declare_network(net, whole, lines)
    _declare_programs(net, whole, folder.resolve(), lines)
    net.origin = Origin(whole, folder, places=lines.places)
    return net


def _read(path: Path, kind: str, keys: type[Keys], faults: Problems) -> Place:
    """Returns the usable part of a file. Raises if that is too little for the checks to go on."""
    document = read_document(path, faults)
    if document is None:
        needs = "senders, receivers and links" if kind == "topology" else "topologies"
        raise InputError(f"{path} is empty. A {kind} needs {needs}.")
    given = document.parts.keys()
    if kind == "topology" and "topologies" in given:
        raise document["topologies"].error(
            f"this is a study, where a topology is wanted. Run it with: mcastlab study {path}"
        )
    if kind == "study" and "topologies" not in given and given & {"senders", "links", "graph"}:
        raise document.error(
            f"this is a topology, where a study is wanted. Run it with: mcastlab run {path}"
        )
    try:
        whole: object = keys.model_validate(YamlValue(document, f"a {kind}", faults))
    except TooManyFaults:
        shown = faults.found[:MAX_YAML_FAULTS]
        raise InputError(*shown, f"{path} has more, which are left out.") from None
    if not isinstance(whole, Place):
        raise faults.error()
    return whole


def read_topology(path: Path) -> Topology:
    """Reads a topology. Faults in single values stay in its `origin`, for planning to report."""
    faults = Problems()
    net = _topology(_read(path, "topology", TopologyKeys, faults), path.stem, path.parent, faults)
    if net is None:
        raise faults.error()
    net.origin = replace(net.origin, faults=tuple(faults.found))
    return net


def read_study(path: Path) -> Study:
    """Reads a study. Expanding it loads the topologies that it names, and reports its faults."""
    # Loading a topology need not pay for these models.
    from mcastlab.spec.profiles import BUILT_IN_PROFILES
    from mcastlab.spec.yaml_files.study_keys import StudyKeys

    faults = Problems()
    whole = _read(path, "study", StudyKeys, faults)
    keywords = {key: value for key, value in whole.value.items() if key not in _SCHEDULE_KEYS}
    sources: list[tuple[Place, Topology | str]] = []
    for number, entry in enumerate(whole["topologies"].content, 1):
        if isinstance(entry.content, str):
            sources.append((entry, entry.content))
        elif inline := _topology(entry, f"{path.stem} {number}", path.parent, faults):
            sources.append((entry, inline))
    keywords["topologies"] = [source for _, source in sources]
    if isinstance(traffic := keywords.get("traffic"), str) and traffic not in BUILT_IN_PROFILES:
        keywords["traffic"] = path.parent.absolute() / traffic
    if "overlay" in keywords:
        keywords["overlay"] = _with_tree(keywords["overlay"])
    for name, variant in (keywords.get("variants") or {}).items():
        keywords["variants"][name] = _with_tree(variant)
    study = Study(**{"name": path.stem, **keywords})
    lines = _LineRecorder(study, ["events"])
    for key, section in whole.parts.items():
        if key in _SCHEDULE_KEYS:
            _declare_events(study, key, section, lines)
    places = lines.places | {"topologies": [entry.holding(None) for entry, _ in sources]}
    study.origin = Origin(whole, path.parent, tuple(faults.found), places)
    return study
