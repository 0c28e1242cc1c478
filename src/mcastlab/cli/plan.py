"""mcastlab plan"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from mcastlab.cli import options
from mcastlab.errors import InputError, LabError
from mcastlab.plan.model import Node, Plan
from mcastlab.report.text.routing import describe_routing
from mcastlab.results.folder import make_folders, write_atomically
from mcastlab.spec.variant import Variant

_MOST_EVENTS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the whole plan as JSON")
    parser.add_argument(
        "--draw", type=Path, metavar="FILE", help="also write a picture of the network, as SVG"
    )
    options.add_arguments(parser)


def _duties(plan: Plan, node: Node) -> Iterator[str]:
    for route in node.multicast_routes:
        if route.source and route.outgoing:
            yield f"routes {route.source.ipv4} from {route.incoming} to {', '.join(route.outgoing)}"
    if relay := node.relay:
        place = f"below {relay.parent}" if relay.parent else "as the root"
        if plan.is_mesh:
            place = "to every other peer"
        elif relay.parent and plan.has_measured_tree:
            place = "below the parent that it chooses"
        yield f"relays {place}" + (f", with {relay.tap} on {relay.bridge}" if relay.bridge else "")


def _describe(planned: list[tuple[Variant, Plan]]) -> Iterator[str]:
    _, first = planned[0]
    groups = ", ".join(first.routed_groups())
    yield f"{first.topology}: {len(first.nodes)} nodes, {len(first.links)} links, groups {groups}"
    yield from first.notes
    impairments = first.impairments()
    for node in first.nodes.values():
        label = [f"({node.label})"] if node.label not in (None, node.name) else []
        addresses = node.addresses.each() if node.addresses else []
        snooping = ["snooping"] if node.snooping else []
        yield "\n" + " ".join([node.role, node.name, *label, *addresses, *snooping])
        for interface in node.interfaces:
            address = f"{interface.addresses.ipv4}/24" if interface.addresses else ""
            impairment = impairments[node.name, interface.peer]
            yield (
                f"  {interface.name:15} {address:15} to {interface.peer}"
                + (f" ({impairment})" if impairment else "")
            )
        for variant, plan in planned:
            yield from (
                f"  {variant.label}: {duty}" for duty in _duties(plan, plan.nodes[node.name])
            )
    for variant, plan in planned:
        whose = f"of {variant.name}" if variant.name else f"in {plan.mode} mode"
        yield f"\npaths {whose}" + (", if the tree were fixed" if plan.has_measured_tree else "")
        if plan.overlay and plan.overlay.tree not in ("fixed", "measured"):
            yield f"  The overlay runs on {plan.overlay.tree_words}."
        if words := describe_routing(plan):
            yield f"  {words}"
        yield from (f"  {' '.join(path.nodes)} ({path.hops} hops)" for path in plan.paths)


def _draw(plans: list[Plan], path: Path) -> None:
    """Draws the first overlay if there is one, as it has the most to show."""
    # Every other use of the command is spared the time that NetworkX takes to import.
    from mcastlab.report.network.picture import Picture

    if path.suffix.lower() != ".svg":
        raise InputError(f"--draw writes SVG, so its file must end in .svg, not be {path}.")
    plan = max(plans, key=lambda plan: plan.mode == "overlay")
    try:
        make_folders(path.parent)
        write_atomically(path, Picture(plan).as_planned())
    except (LabError, OSError) as error:
        raise InputError(f"--draw: {error}") from error


def execute(arguments: argparse.Namespace) -> int:
    request = options.make_request(arguments)
    if arguments.inventory:
        # Ansible takes longer to import than a plan takes to make.
        from mcastlab.backends.hosts.backend import check_inventory

        check_inventory(request.plans[0], arguments.inventory)
    if arguments.draw:
        _draw(request.plans, arguments.draw)
    if arguments.json:
        whole = {
            "topology": request.topology.name,
            "trials": [asdict(trial) for trial in request.trials],
            "tests": [asdict(test) for test in request.tests],
            "programs": request.programs and asdict(request.programs),
            "plans": {
                variant.label: plan.model_dump(mode="json") for variant, plan in request.planned
            },
        }
        print(json.dumps(whole, indent=1))
        return 0
    print("\n".join(_describe(request.planned)))
    senders = 1 if arguments.together else len(request.plans[0].named("sender"))
    repeats = request.settings.repeats * len(request.plans) * senders
    total_s = repeats * sum(trial.duration_s for trial in request.trials)
    if request.programs:
        print("\nprograms for each mode", *request.programs.apps, sep="\n  ")
    else:
        print(f"\ntrials for each mode and sender ({total_s:,.4g} s of traffic in all)")
    for trial in request.trials:
        print(f"  {trial}")
    events = request.plans[0].events
    for line in (*request.tests, *events[:_MOST_EVENTS]):
        print(f"  {line}")
    if (more := len(events) - _MOST_EVENTS) > 0:
        print(f"  and {more:,} more events, which --json has")
    for schedule in request.plans[0].schedules:
        print(f"  Each further repeat draws other times for the {schedule}.")
    return 0
