"""The topology, with the links that carried the flow, their copies and loss, and the overlay's tree.

Nodes are boxes where their names stay legible on a page, and else dots on a map.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from mcastlab.analysis.estimates import Estimate, estimate_of
from mcastlab.analysis.grouping import collect
from mcastlab.analysis.link_use import Carried, Ends, carried_by, predates_links
from mcastlab.analysis.scenarios import Scenario
from mcastlab.plan.model import Plan
from mcastlab.plan.paths import along_tree
from mcastlab.report.figures.charts import (
    DASHES,
    LETTER_WIDTH,
    PAGE_WIDTH,
    Bezier,
    Frame,
    Label,
    LegendEntry,
    Look,
    Looks,
    Point,
    Series,
    Sketch,
    Strokes,
)
from mcastlab.report.network.drawing import BOX_HEIGHT, USUAL_GAP, Curve, draw
from mcastlab.report.network.layout import is_large_mesh
from mcastlab.report.network.map_layout import (
    FONT_SIZE,
    MOST_HEIGHT,
    lay_out_map,
    place_labels,
    points_on,
)
from mcastlab.report.text.numbers import show_estimate, show_value
from mcastlab.report.text.phrases import and_list, sentences
from mcastlab.results.metrics import LOSS, is_above_one
from mcastlab.spec.units import show_share

# In pixels, as the drawing is. It has at least `_LEAST_SCALE` points for each.
_FONT, _LINE, _SPARE_MARGIN = 14, 14, 22
_LEAST_SCALE, _MOST_SCALE = 0.5, 0.65
_MOST_BOXES, _MOST_LINES = 120, 3
# On a map, as shares of a curve's length.
_LINK_BENDS, _TUNNEL_BENDS = (0, 0.06, -0.06, 0.12, -0.12), (0.2, -0.2, 0.3, -0.3)
_FILLS = {"sender": "#333333", "receiver": "#c4dff2", "lan": "#f0f0f0"}
_TUNNEL, _STOP = Look("#D55E00", dashes=DASHES[1]), Look("black", "X")
_CABLE, _IDLE = Look("#555555"), Look("#b0b0b0")
_LOSS_COLOUR = "#b3001b"
_IDLE_CABLE = Look("#909090", dashes=DASHES[2])
_DOTS = {
    "sender": LegendEntry("sender", Look("black", "*"), has_line=False),
    "receiver": LegendEntry("receiver", Look("#0072B2", "o"), has_line=False),
    "other": LegendEntry("other node", Look("#555555", "o"), has_line=False, is_hollow=True),
}
# On a map, more labels of loss would hide the network.
_MOST_LOSSES = 12


@dataclass(frozen=True)
class _MeasuredNetwork:
    scenario: Scenario

    @cached_property
    def shown(self) -> tuple[Plan, str | None]:
        """The overlay's plan if there is one, as it has the most to show, and whose tree that has."""
        plan = max(self.scenario.plans, key=lambda plan: plan.mode == "overlay")
        for variant, trials in reversed(self.scenario.variants.items()):
            for trial in reversed(trials):
                tree = trial.overlay and trial.overlay.tree
                if tree and (formed := along_tree(plan, tree)):
                    return formed, variant
        return plan, None

    @cached_property
    def is_observed(self) -> bool:
        """False without trials, and for those of a release that took the links from its plan."""
        return not all(map(predates_links, self.scenario.trials))

    @cached_property
    def tunnels(self) -> list[tuple[str, str]]:
        plan, owner = self.shown
        if self.is_observed and not owner:
            return []
        return [(parent, child) for child, parent in plan.parents().items() if parent]

    @cached_property
    def stops(self) -> list[tuple[str, str]]:
        """The ends of each link on which packets stopped. For a node, both are that node."""
        valid = (trial for trial in self.scenario.trials if trial.valid)
        findings = (finding for trial in valid for finding in trial.diagnosis if finding.receivers)
        ends = {(finding.node, finding.towards or finding.node) for finding in findings}
        return sorted(stop for stop in ends if {*stop} <= self.shown[0].nodes.keys())

    @cached_property
    def carried(self) -> dict[str, dict[Ends, Carried]]:
        """The links that carried the flow, for each variant of which they are known."""
        found = {
            name: carried_by(name, self.scenario)
            for name, trials in self.scenario.variants.items()
            # What came from a plan is not drawn beside what was seen.
            if not (self.is_observed and predates_links(trials[-1]))
        }
        return {variant: links for variant, links in found.items() if links is not None}

    def copy_labels(self, variant: str) -> dict[Ends, str]:
        """Labels the links that carried more than one copy, or that not every variant used."""
        return {
            ends: _copies_words(link.copies)
            for ends, link in self.carried[variant].items()
            if is_above_one(link.copies)
            or (self.is_observed and any(ends not in links for links in self.carried.values()))
        }

    @cached_property
    def loss_labels(self) -> dict[Ends, str]:
        """Each lossy link's loss, as one range over the variants. A line for each would hide the map."""
        links = (item for links in self.carried.values() for item in links.items())
        by_link = collect((ends, link.loss) for ends, link in links if link.loss is not None)
        return {ends: _loss_words(*losses) for ends, losses in by_link.items() if any(losses)}

    def pooling_words(self) -> str:
        if not self.is_observed or len(self.scenario.trials) == len(self.scenario.variants):
            return ""
        at = ", at the traffic at which a link lost most" if len(self.scenario.sections) > 1 else ""
        return f"The links' figures are over the valid trials{at}."

    def losses(self) -> dict[str, list[str]]:
        """Returns each variant's worst loss in words, for each receiver that lost packets."""
        found: dict[str, list[str]] = {}
        if len(self.scenario.variants) > _MOST_LINES:
            return found
        for name in self.scenario.receivers:
            worst: dict[str, Estimate] = {}
            for variant in self.scenario.variants:
                repeats = (section.variants.get(variant, []) for section in self.scenario.sections)
                estimates = (estimate_of(LOSS, trials, name) for trials in repeats)
                if known := list(filter(None, estimates)):
                    worst[variant] = max(known, key=lambda loss: (loss.mean, -(loss.high or 0)))
            if any(loss.mean for loss in worst.values()):
                found[name] = [
                    f"{variant} {show_estimate(loss, LOSS.unit)}" for variant, loss in worst.items()
                ]
        return found


def _copies_words(copies: float) -> str:
    return f"×{copies:,.{3 if copies < 1000 else 7}g}"


def _loss_words(*losses: float) -> str:
    """Formats the least and the most loss. Two digits will do, unless they round to all or none."""
    ends = (loss if loss > 0.99 else float(f"{loss:.2g}") for loss in (min(losses), max(losses)))
    return (
        "\N{EN DASH}".join(dict.fromkeys(show_share(loss).removesuffix(" %") for loss in ends))
        + " %"
    )


def _link_words(link: Carried, *, has_loss: bool) -> str:
    words = [_copies_words(link.copies)] if is_above_one(link.copies) else []
    if has_loss and link.loss:
        words.append(f"{_loss_words(link.loss)} lost")
    return ", ".join(words)


def _dots(look: Look, points: Sequence[Point], *, is_hollow: bool = False) -> Series:
    return Series(look, [x for x, _ in points], [y for _, y in points], "points", is_hollow)


def _dashed(tunnels: Sequence[Bezier], width: float) -> list[Strokes]:
    return [Strokes(_TUNNEL, width, [curve], f"tunnel-{at}") for at, curve in enumerate(tunnels)]


def _seen_links_words(
    network: _MeasuredNetwork, *, has_idle: bool, has_labels: bool
) -> Iterator[str]:
    if not network.carried:
        return
    some = len(network.carried) < len(network.scenario.variants)
    scope = f" with {and_list(list(network.carried))}" if some else ""
    if has_idle:
        yield f"Dotted links did not carry the flow{scope}."
    links = "The other links" if has_idle else f"The links{scope}"
    unless = ", unless they show more (×)" if has_labels else ""
    yield f"{links} were seen to carry at most one copy of each packet{unless}."
    if network.loss_labels:
        over = ", from the variant with the least to that with the most"
        yield f"A link that lost packets shows its measured loss{over * (len(network.carried) > 1)}."
    links_used = [set(links) for links in network.carried.values()]
    if any(used != links_used[0] for used in links_used):
        yield "A link that only some variants used shows the copies of each of those."
    yield network.pooling_words()


def _as_boxes(title: str, network: _MeasuredNetwork, looks: Looks, gap: float) -> Iterator[Sketch]:
    """Draws nodes as boxes, unless their names would be too small to read."""
    scenario = network.scenario
    plan, owner = network.shown
    drawing, losses = draw(plan, gap), network.losses()
    letters = max((len(text) for lines in losses.values() for text in lines), default=0)
    width = drawing.width - 2 * _SPARE_MARGIN + LETTER_WIDTH * _FONT * letters
    spare_above = 0 if losses and not drawing.is_layered else _SPARE_MARGIN
    height = drawing.height - 2 * spare_above
    scale = min(_MOST_SCALE, PAGE_WIDTH / width, MOST_HEIGHT / height)
    if scale < _LEAST_SCALE:
        return

    def at(x: float, y: float) -> Point:
        return (x - _SPARE_MARGIN) * scale, (y - spare_above) * scale

    def path(curve: Curve) -> Bezier:
        return at(*curve.at(0)), at(*curve.control), at(*curve.at(1))

    cables = {Ends((cable.one.name, cable.other.name)): cable for cable in drawing.cables}
    impaired = {Ends((link.a, link.b)) for link in plan.links if link.forward or link.backward}
    is_seen = network.is_observed and bool(network.carried)
    idle = set(cables).difference(*network.carried.values()) if is_seen else set()
    by_style = collect(
        ((_IDLE_CABLE if ends in idle else _CABLE, 2 if ends in impaired else 0.7), path(cable))
        for ends, cable in cables.items()
    )
    tunnels = [path(drawing.tunnel(*ends)) for ends in network.tunnels]
    strokes = [
        *(Strokes(*style, curves) for style, curves in by_style.items()),
        *_dashed(tunnels, 0.9),
    ]
    frames, labels, dots, keys = [], [], [], []
    for box in drawing.boxes.values():
        edge = (_TUNNEL.colour, 1.5) if plan.nodes[box.name].relay else ("#444444", 0.5)
        size, rounding = (box.width * scale, BOX_HEIGHT * scale), 1 + 5 * (box.role == "router")
        frames.append(Frame(at(box.x, box.y), size, rounding, _FILLS.get(box.role, "white"), *edge))
        ink = "white" if box.role == "sender" else "black"
        labels.append(Label(box.name, at(box.x, box.y), ink, name=f"node-{box.name}"))
        lines = losses.get(box.name, [])
        for line, text in enumerate(lines):
            x, y = box.x + box.width / 2 + 6, box.y + (line - (len(lines) - 1) / 2) * _LINE
            if not drawing.is_layered:
                x = box.x - box.width / 2
                y += box.caption_side * (BOX_HEIGHT + len(lines) * _LINE + 6) / 2
            labels.append(Label(text, at(x, y), align="left", is_backed=True))
    for ends, words in network.loss_labels.items():
        labels.append(Label(words, at(*cables[ends].at(0.5)), _LOSS_COLOUR, is_backed=True))
    lines_at = dict.fromkeys(cables, 0)
    for variant in network.carried:
        spots = []
        for ends, words in network.copy_labels(variant).items():
            if ends in cables:
                lines_at[ends] += 1
                x, y = cables[ends].at(0.5)
                y += lines_at[ends] * _LINE
                spots.append(at(x - 11, y))
                labels.append(Label(words, at(x - 5, y), align="left", is_backed=True))
        if spots:
            dots.append(_dots(looks[variant], spots))
            keys.append(LegendEntry(f"copies with {variant}", looks[variant], has_line=False))
    stops = []
    for node, towards in (stop for stop in network.stops if Ends(stop) not in network.loss_labels):
        box, cable = drawing.boxes[node], cables.get(Ends((node, towards)))
        corner = box.x + box.width / 2 - 3, box.y - BOX_HEIGHT / 2
        stops.append(at(*(cable.at(0.5) if cable else corner)))
    unknown = [variant for variant in scenario.variants if variant not in network.carried]
    overlays = sum(trials[0].mode == "overlay" for trials in scenario.variants.values())
    caption = sentences(
        "Senders are dark, receivers shaded, routers round.",
        f"Overlay peers have a thick border{', and their tunnels are dashed' if tunnels else ''}."
        if plan.parents()
        else "",
        f"They are those of {owner}." if tunnels and owner and overlays > 1 else "",
        "Thick links are impaired." if impaired else "",
        "A receiver that lost packets has its mean loss"
        f"{' at the traffic that lost most' if len(scenario.sections) > 1 else ''}, from the "
        f"{sum(trial.valid for trial in scenario.trials)} valid trials of {len(scenario.trials)}."
        if losses
        else "",
        f"A cross marks where{' else' * bool(network.loss_labels)} packets stopped."
        if stops
        else "",
        *(
            _seen_links_words(network, has_idle=bool(idle), has_labels=bool(keys))
            if network.is_observed
            else ["A link carries one copy of each packet, unless it shows more."] * bool(keys)
        ),
        f"The copies with {and_list(unknown)} are not known."
        if unknown and (keys or network.is_observed)
        else "",
    )
    dots.append(_dots(_STOP, stops))
    size = width * scale, height * scale
    yield Sketch(title, caption, keys, size, _FONT * scale, strokes, frames, dots, labels)


def _as_map(title: str, network: _MeasuredNetwork) -> Sketch:
    scenario = network.scenario
    plan, owner = network.shown
    layout = lay_out_map(plan)
    spots, homes = layout.spots, layout.homes

    def middle(curve: Bezier) -> Point:
        x, y = points_on([curve], 3)[1]
        return float(x), float(y)

    variant = owner if owner in network.carried else next(reversed(network.carried), None)
    copies = network.carried[variant] if variant else {}
    links = {
        Ends((link.a, link.b)): layout.curve(link.a, link.b, _LINK_BENDS)
        for link in plan.links
        if homes[link.a] != homes[link.b]
    }
    tunnels = [
        layout.curve(*ends, _TUNNEL_BENDS)
        for ends in network.tunnels
        if homes[ends[0]] != homes[ends[1]]
    ]
    idle = [curve for ends, curve in links.items() if ends not in copies]
    used = [curve for ends, curve in links.items() if ends in copies]
    strokes = [Strokes(_IDLE if copies else _CABLE, 0.6, idle), Strokes(_CABLE, 1.5, used)]
    strokes += _dashed(tunnels, 0.8)
    kinds = dict.fromkeys(spots, "other")
    senders = [trial.sender for trial in scenario.trials]
    kinds |= {homes[name]: "receiver" for name in plan.named("receiver")}
    kinds |= {homes[name]: "sender" for name in senders or plan.named("sender") if name in homes}
    dots, keys = [], []
    for kind, key in _DOTS.items():
        if points := [spots[name] for name in spots if kinds[name] == kind]:
            dots.append(_dots(key.look, points, is_hollow=key.is_hollow))
            keys.append(key)
    lossy = [ends for ends in links if ends in copies and copies[ends].loss]
    lossiest = sorted(lossy, key=lambda ends: -(copies[ends].loss or 0))[:_MOST_LOSSES]
    keys += [LegendEntry(f"link that {variant} uses", _CABLE)] if copies else []
    keys += [LegendEntry("tunnel", _TUNNEL)] if tunnels else []
    if stops := [
        middle(links[Ends(ends)]) if Ends(ends) in links else spots[homes[ends[0]]]
        for ends in network.stops
        # A cross would hide the link's label.
        if Ends(ends) not in lossiest
    ]:
        dots.append(_dots(_STOP, stops))
        keys.append(LegendEntry("packets stopped", _STOP, has_line=False))
    counts = [
        Label(words, middle(links[ends]), is_backed=True)
        for ends, link in copies.items()
        if ends in links and (words := _link_words(link, has_loss=ends in lossiest))
    ]
    hidden = [link for ends, link in copies.items() if ends not in links]
    most_hidden = max((link.copies for link in hidden), default=0)
    hidden_loss = max((link.loss or 0 for link in hidden), default=0)
    by_rank = sorted(spots, key=lambda name: list(_DOTS).index(kinds[name]))
    dark = used if copies else idle
    names = place_labels(layout, by_rank, [*dark, *tunnels], [label.at for label in counts])
    how = ", placed by their coordinates with crowded regions spread out"
    caption = sentences(
        f"{plan.backbone or plan.topology}: {len(plan.named('router'))} routers"
        f"{how if layout.is_geographic else ''}.",
        "A router with one host stands for both." if len(spots) < len(homes) else "",
        f"Numbers are the copies of each packet on a link{', and its measured loss,' if lossy else ''} with {variant}."
        if counts
        else "",
        f"Of {len(lossy)} links that lost packets, the worst {len(lossiest)} show it."
        if len(lossiest) < len(lossy)
        else "",
        f"A host's own link has up to {show_value(most_hidden)} copies."
        if is_above_one(most_hidden)
        else "",
        f"A host's own link lost up to {show_share(hidden_loss)}." if hidden_loss else "",
        network.pooling_words() if copies else "",
        f"The tunnels are those of {owner}."
        if tunnels and owner and variant and owner != variant
        else "",
        f"{len(spots) - len(names)} names had no room." if len(names) < len(spots) else "",
    )
    return Sketch(title, caption, keys, layout.size, FONT_SIZE, strokes, [], dots, counts + names)


def network_figure(scenario: Scenario, looks: Looks) -> Sketch:
    network, title = _MeasuredNetwork(scenario), f"{scenario.title} topology"
    plan = network.shown[0]
    may_fit = len(plan.nodes) <= _MOST_BOXES and not is_large_mesh(plan)
    roomy = (
        LETTER_WIDTH * _FONT * max(map(len, network.loss_labels.values()), default=0) + 2 * _LINE
    )
    # Links get room for their labels if the page has it.
    gaps = dict.fromkeys((max(roomy, USUAL_GAP), USUAL_GAP) if may_fit else ())
    fitting = (sketch for gap in gaps for sketch in _as_boxes(title, network, looks, gap))
    return next(fitting, None) or _as_map(title, network)
