"""mcastlab schema"""

import argparse
import json

from mcastlab.spec.yaml_files.keys import FILES, json_schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=FILES, help="the kind of YAML file")


def execute(arguments: argparse.Namespace) -> int:
    print(json.dumps(json_schema(arguments.kind), indent=2))
    return 0
