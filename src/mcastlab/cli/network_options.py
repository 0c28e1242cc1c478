"""The options that say which network to build, and what they ask for once checked."""

import argparse
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcastlab.backends import selection
from mcastlab.cli.impairment_options import add_impairment_arguments
from mcastlab.errors import InputError, Problems, choose
from mcastlab.forwarders.choice import routers
from mcastlab.forwarders.planning import check_all_apply, located, plan_variant, with_run_options
from mcastlab.forwarders.registry import declared_options
from mcastlab.plan import Plan
from mcastlab.spec import units
from mcastlab.spec.catalog import is_graph_file, load
from mcastlab.spec.impairment import SETTINGS
from mcastlab.spec.modes import (
    MODES,
    ROUTING_OPTIONS,
    ROUTINGS,
    TREE_OPTIONS,
    TREES,
)
from mcastlab.spec.options import Time
from mcastlab.spec.topology import Topology
from mcastlab.spec.variant import Variant, parse_variants

_OF_A_FORWARDER = "forwarder option "
_METAVARS: dict[object, str] = {int: "N", float: "NUMBER", Time: "TIME"}
_USUAL_MODES = "native,overlay"
_MODE_HELP = f"any list of {', '.join(MODES)} (default: {_USUAL_MODES})"


def add_machine_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("machine")
    group.add_argument(
        "--runtime", choices=selection.RUNTIMES, default="netns", help="what nodes are made of"
    )
    group.add_argument(
        "--kernel",
        choices=selection.KERNELS,
        default="auto",
        help="auto: a guest only if something named needs it",
    )
    group.add_argument(
        "--impairer",
        choices=selection.IMPAIRERS,
        default="auto",
        help="auto: netem where the kernel has it",
    )


def add_variant_argument(group: argparse._ActionsContainer, replaces: str) -> None:
    group.add_argument(
        "--variant",
        action="append",
        default=[],
        metavar="NAME:MODE[,OPTION=VALUE...]",
        help=f"in place of {replaces}, such as tcp:overlay,tunnel=tcp; "
        "may be repeated, and the first is the baseline",
    )


def add_topology_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "topology",
        help="a built-in name, chain:N, tree:DEPTH,FANOUT, or a file: Python, YAML, GraphML, GML, JSON or SNDlib",
    )
    group = parser.add_argument_group("a graph's file", "its nodes become routers")
    group.add_argument("--sender", metavar="NODE", help="where the stream begins")
    group.add_argument(
        "--receivers",
        metavar="all|N|A,B",
        help="at all other nodes (the default), at a sample that --seed draws, or at those",
    )
    group.add_argument(
        "--peers",
        metavar="routers|hosts|N|A,B",
        help="where the overlay runs: on all routers (the default), on the hosts, or on some routers",
    )


def _nodes(text: str, *words: str) -> object:
    """Parses one of the words, a sample's size, or a list of nodes. A comma forces a list."""
    if (word := text.strip().lower()) in words:
        return word
    return int(word) if word.isdecimal() else [name for name in text.split(",") if name.strip()]


def load_topology(arguments: argparse.Namespace) -> Topology:
    if isinstance(arguments.topology, Topology):
        return arguments.topology
    given = {
        name: value
        for name in ("sender", "receivers", "peers")
        if (value := getattr(arguments, name)) is not None
    }
    if given and not is_graph_file(arguments.topology):
        raise InputError(
            f"--{next(iter(given))} is for a graph's file, which {arguments.topology} is not."
        )
    if "sender" not in given:
        return load(arguments.topology)
    receivers = _nodes(given.get("receivers", "all"), "all")
    peers = _nodes(given.get("peers", "routers"), "routers", "hosts")
    is_drawn = isinstance(receivers, int) or isinstance(peers, int)
    seed = getattr(arguments, "seed", None) if is_drawn else None
    return Topology.from_graph(
        arguments.topology, sender=given["sender"], receivers=receivers, peers=peers, seed=seed or 0
    )


def add_network_arguments(
    parser: argparse.ArgumentParser, names_topology: bool = True, mode_help: str = _MODE_HELP
) -> None:
    if names_topology:
        add_topology_arguments(parser)
    group = parser.add_argument_group("network")
    group.add_argument("--mode", help=mode_help)
    add_variant_argument(group, "--mode")
    group.add_argument("--router", choices=routers(), default="auto", help="for native mode")
    group.add_argument(
        "--group",
        metavar="ADDRESS",
        help="the group to measure, IPv4 or IPv6 (default: the topology's first)",
    )

    group.add_argument(
        "--rendezvous",
        metavar="ROUTER",
        help="PIM's rendezvous point (default: the sender's router)",
    )

    group = parser.add_argument_group("routing", "by default as the topology says")
    group.add_argument(
        "--routing", choices=ROUTINGS, help="static by hops or by delay, or FRR's OSPF"
    )
    group.add_argument(
        "--reroute",
        metavar="TIME",
        help="a model: plan static routes anew this long after a link changes, such as 200ms; or never",
    )
    group.add_argument(
        "--timers",
        metavar="fast|standard|TIME",
        help="FRR's: how long a silent neighbour is waited for (fast is 1s)",
    )

    add_machine_arguments(parser)

    group = parser.add_argument_group("overlay mode")
    group.add_argument(
        "--tree",
        choices=TREES,
        help="measured: peers choose parents by delay; the others are planned (default: the topology's)",
    )
    group.add_argument(
        "--fanout",
        type=units.whole_number,
        metavar="N",
        help="the most children in a measured tree or spt (default 4)",
    )

    group = parser.add_argument_group(
        "impairments", "for each direction of every link between two routers"
    )
    add_impairment_arguments(group)
    group.add_argument(
        "--seed",
        type=units.whole_number,
        help="for mcastwire's random choices (default: a new one), and a graph's samples (default: 0)",
    )


def add_forwarder_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds a flag for each option of a forwarder. Call it last: a flag that is taken stays as it is."""
    group = parser.add_argument_group("forwarders", "each flag is for those that have the option")
    for name, option in declared_options().items():
        flag, words = name.replace("_", "-"), option.help.replace("%", "%%")
        how: dict[str, Any] = {"metavar": _METAVARS.get(option.kind, "TEXT")}
        if option.kind is bool:
            how = {"action": "store_const", "const": not option.default}
            flag, words = (f"no-{flag}", f"do not {words}") if option.default else (flag, words)
        elif option.default is not None:
            words += f" (default: {option.default})".replace("%", "%%")
        if isinstance(option.kind, tuple):
            how = {"metavar": f"{{{','.join(option.kind)}}}"}
        with suppress(argparse.ArgumentError):
            group.add_argument(f"--{flag}", dest=_OF_A_FORWARDER + name, help=words, **how)


@dataclass(frozen=True)
class PlannedVariants:
    topology: Topology
    # Those that have no problem, and the plan of each.
    variants: list[Variant]
    plans: list[Plan]

    @property
    def planned(self) -> list[tuple[Variant, Plan]]:
        return list(zip(self.variants, self.plans, strict=True))


def _asked_variants(arguments: argparse.Namespace, problems: Problems) -> list[Variant]:
    if arguments.variant:
        if arguments.mode is not None:
            problems.add("each --variant names its mode, so --mode cannot go with it.")
        with problems.catching():
            return parse_variants(arguments.variant)
        return []
    variants = []
    words = (_USUAL_MODES if arguments.mode is None else arguments.mode).split(",")
    for word in dict.fromkeys(map(str.strip, words)):
        with problems.catching():
            variants.append(Variant(choose("--mode", word, MODES)))
    return variants


def make_network(arguments: argparse.Namespace, problems: Problems) -> PlannedVariants:
    names = ("router", "group", "rendezvous", *ROUTING_OPTIONS, *TREE_OPTIONS, *SETTINGS)
    common = {
        name.removeprefix(_OF_A_FORWARDER): value
        for name, value in vars(arguments).items()
        if value is not None and (name in names or name.startswith(_OF_A_FORWARDER))
    }
    asked = []
    for variant in _asked_variants(arguments, problems):
        with problems.catching(variant.name or ""):
            asked.append(with_run_options(located(variant), common))
    if not problems.found:
        with problems.catching():
            check_all_apply(common, asked)
    variants, plans, topology = [], [], arguments.topology
    with problems.catching():
        topology = load_topology(arguments)
        # Without any, the topology is still checked.
        for variant in asked or [with_run_options(Variant("native"), common)]:
            with problems.catching(variant.name or ""):
                plans.append(plan_variant(variant, topology))
                variants.append(variant)
    return PlannedVariants(topology, variants, plans)
