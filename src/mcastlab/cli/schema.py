"""mcastlab schema"""

import argparse
import json

from mcastlab.spec.yaml_files.schemas import study_schema, topology_schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("topology", "study"), help="the kind of YAML file")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.kind == "topology":
        schema = topology_schema()
    else:
        # A topology's schema need not wait for the forwarders and the results to be imported.
        from mcastlab.forwarders import option_schemas
        from mcastlab.results.thresholds import threshold_schemas

        schema = study_schema(option_schemas(), threshold_schemas())
    print(json.dumps(schema, indent=2))
    return 0
