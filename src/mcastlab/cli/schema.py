"""mcastlab schema"""

import argparse
import json

from mcastlab.spec.yaml_files.schemas import study_schema, topology_schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("topology", "study"), help="the kind of YAML file")


def execute(arguments: argparse.Namespace) -> int:
    schema = study_schema({}, {}) if arguments.kind == "study" else topology_schema()
    print(json.dumps(schema, indent=2))
    return 0
