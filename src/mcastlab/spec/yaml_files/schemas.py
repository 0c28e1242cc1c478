"""The JSON Schemas of the two kinds of YAML file, for editors."""

from collections.abc import Mapping

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaValue

from mcastlab.spec.yaml_files.study_keys import StudyKeys
from mcastlab.spec.yaml_files.topology_keys import TopologyKeys

_DIALECT = "http://json-schema.org/draft-07/schema#"


def topology_schema() -> JsonSchemaValue:
    return {
        "$schema": _DIALECT,
        "title": "An mcastlab topology",
        **TypeAdapter(TopologyKeys).json_schema(),
    }


def study_schema(
    options: Mapping[str, JsonSchemaValue], thresholds: Mapping[str, JsonSchemaValue]
) -> JsonSchemaValue:
    """Returns a study's schema, given those of the forwarders' options and of the thresholds."""
    schema = TypeAdapter(StudyKeys).json_schema()
    keys = schema["properties"]
    for closed, further in ((keys["overlay"], options), (keys["thresholds"], thresholds)):
        closed["properties"] |= further
        closed["additionalProperties"] = False
    # A variant stays open, since a forwarder from a file or a command has options of its own.
    variant = keys["variants"]["anyOf"][0]["additionalProperties"]["oneOf"][0]
    variant["properties"] |= options
    return {"$schema": _DIALECT, "title": "An mcastlab study", **schema}
