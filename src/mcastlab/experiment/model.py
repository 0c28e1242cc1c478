"""What `run`, `study` and `bench` all come down to: cells, grouped by the network that they need."""

import hashlib
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from mcastlab.backends.network import Blueprint
from mcastlab.results.migrations import plan_for_digest
from mcastlab.spec.app import App
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.random_schedules import FIRST_DRAW
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.variant import Variant


@dataclass(frozen=True)
class Multicast:
    sender: str
    traffic: Traffic


@dataclass(frozen=True)
class Together:
    """All senders at once."""

    traffic: Traffic


@dataclass(frozen=True)
class Benchmarks:
    """Several benchmarks as one piece of work: later ones load the network by what earlier ones found."""

    kinds: tuple[str, ...]
    # Of `Lab.benchmark`.
    keywords: Mapping[str, Any]


@dataclass(frozen=True)
class Programs:
    """The user's own programs, run under a watch."""

    apps: tuple[App, ...]
    duration: str | None
    groups: tuple[str, ...]
    join: bool


Work = Multicast | Together | PairTest | Benchmarks | Programs


@dataclass(frozen=True)
class Cell:
    """The unit that is resumed. Its key is the same whenever the experiment is described."""

    key: str
    work: Work
    # Of the random schedules. The variants of one case and repeat share it, and no other cell does.
    draw: str = FIRST_DRAW

    @property
    def duration_s(self) -> float:
        """The length of its traffic, where that is known beforehand."""
        return self.work.traffic.duration_s if isinstance(self.work, Multicast | Together) else 0.0


@dataclass(frozen=True)
class VariantRun:
    """The cells of one live network."""

    variant: Variant
    # Its place among the experiment's blueprints.
    blueprint: int
    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class Batch:
    """All that is compared with each other. It runs on one machine, at one time."""

    background: PairTest | None
    repeat: int
    variant_runs: tuple[VariantRun, ...]

    @property
    def cells(self) -> list[Cell]:
        return [cell for run in self.variant_runs for cell in run.cells]

    def without(self, done: Collection[str | None]) -> Self:
        """Drops the cells that are done. A network that never had a cell stays, for --shell."""
        runs = []
        for run in self.variant_runs:
            left = tuple(cell for cell in run.cells if cell.key not in done)
            if left or not run.cells:
                runs.append(replace(run, cells=left))
        return replace(self, variant_runs=tuple(runs))


@dataclass(frozen=True)
class Experiment:
    name: str
    batches: list[Batch]
    # `batches` with the traffic that suits an emulated CPU.
    batches_if_emulated: list[Batch]
    # One for each different network.
    blueprints: list[Blueprint]
    named_variants: list[str]
    # A hash of all that it measures. It leaves out the repeats, so that more can be added later.
    digest: str
    is_study: bool = False
    # The topology's own programs, for a lab that stays up.
    apps: tuple[App, ...] = ()
    # Whether each packet is timed at each port.
    per_hop: bool = False

    @property
    def cells(self) -> list[Cell]:
        return [cell for batch in self.batches for cell in batch.cells]

    def timing_each_hop(self) -> Self:
        """Returns the experiment with `--per-hop`, whose trials are not mixed with those without."""
        return replace(self, per_hop=True, digest=per_hop_digest(self.digest))

    def only(self, batch: Batch) -> Self:
        """Returns the part that one machine needs for one batch."""
        runs = batch.variant_runs
        blueprints = [self.blueprints[run.blueprint] for run in runs]
        renumbered = tuple(replace(run, blueprint=place) for place, run in enumerate(runs))
        batches = [replace(batch, variant_runs=renumbered)]
        return replace(self, batches=batches, batches_if_emulated=[], blueprints=blueprints)

    def still_to_run(
        self, done: Collection[str | None], seed: int, *, is_emulated: bool = False
    ) -> list[Batch]:
        """Returns the batches that are left: shuffled for a study, and otherwise in their order."""
        batches = self.batches_if_emulated if is_emulated else self.batches
        ordered = _shuffled(batches, seed) if self.is_study else batches
        return [left for batch in ordered if (left := batch.without(done)).variant_runs]


def _shuffled(batches: list[Batch], seed: int) -> list[Batch]:
    """Shuffles within each repeat, so that a drift of the machine favours nothing."""
    chance = random.Random(seed)

    def mixed(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(chance.sample(items, len(items)))

    return [
        replace(
            batch,
            variant_runs=mixed(
                [replace(run, cells=mixed(run.cells)) for run in batch.variant_runs]
            ),
        )
        for batch in sorted(mixed(batches), key=lambda batch: batch.repeat)
    ]


def per_hop_digest(digest: str | None) -> str:
    """Returns the digest that an experiment has once `--per-hop` is added."""
    return hashlib.sha256(f"{digest} per hop".encode()).hexdigest()


def digest_of(
    name: str, traffic: object, beside: object, blueprints: list[Blueprint], variants: list[str]
) -> str:
    """Hashes an experiment. Stored runs hold the hash, so no release may change it."""
    networks = [
        (plan_for_digest(network.plan), getattr(network.forwarder, "name", network.forwarder))
        for network in blueprints
    ]
    return hashlib.sha256(repr([name, traffic, beside, networks, *variants]).encode()).hexdigest()
