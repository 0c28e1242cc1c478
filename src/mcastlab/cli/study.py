"""mcastlab study"""

import argparse
from dataclasses import replace

from mcastlab.cli import network_options
from mcastlab.cli.job import carry_out
from mcastlab.cli.job_options import add_job_arguments, add_per_hop_argument, read_job_settings
from mcastlab.errors import Problems
from mcastlab.experiment.checkable import check_thresholds_fit
from mcastlab.experiment.studies import expand
from mcastlab.results.thresholds import parse_thresholds
from mcastlab.spec import units
from mcastlab.spec.catalog import load_study, shipped
from mcastlab.spec.study import Study
from mcastlab.spec.variant import parse_variants


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study", help=f"a Python or YAML file, or one of: {', '.join(shipped('studies'))}"
    )
    network_options.add_variant_argument(parser, "the study's own variants, modes and routers")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="only check it, and say how long it would take; needs no root",
    )
    parser.add_argument(
        "--allow-python",
        action="store_true",
        help="let a YAML study name topologies in Python files, whose code is then run",
    )
    parser.add_argument(
        "--seed",
        type=units.whole_number,
        help="for the order of trials, and mcastwire's random choices",
    )
    add_per_hop_argument(parser)
    add_job_arguments(parser, "spread it over the machines of this Ansible inventory")
    network_options.add_machine_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    study, problems = load_study(arguments.study), Problems()
    settings = read_job_settings(arguments, problems)
    problems.raise_if_any()
    study.repeats = arguments.repeats or study.repeats
    study.per_hop = arguments.per_hop or study.per_hop
    if arguments.variant:
        study.modes, study.routers = Study.modes, Study.routers
        study.variants = {
            variant.label: {"mode": variant.mode, **variant.options}
            for variant in parse_variants(arguments.variant)
        }
        # Errors in these variants are on no line of the file.
        whole = study.origin.whole
        kept = {key: part for key, part in whole.parts.items() if key != "variants"}
        study.origin = replace(study.origin, whole=whole.holding(kept))
    experiment = expand(study, allow_python=arguments.allow_python)
    thresholds = parse_thresholds(study.thresholds) | settings.thresholds
    work = {cell.work for cell in experiment.cells}
    plans = [blueprint.plan for blueprint in experiment.blueprints]
    check_thresholds_fit(thresholds, work, plans, problems)
    problems.raise_if_any()
    if arguments.dry_run:
        traffic_s = sum(cell.duration_s for cell in experiment.cells)
        length = f"{traffic_s:.3g} s" if traffic_s < 60 else f"{traffic_s / 60:,.1f} min"
        networks = sum(len(batch.variant_runs) for batch in experiment.batches)
        print(
            f"{study.name}: {len(experiment.cells):,} trials on {networks:,} "
            f"networks, with {length} of traffic."
        )
        return 0
    # For a study, --out resumes too.
    return carry_out(experiment, replace(settings, thresholds=thresholds, may_resume=True))
