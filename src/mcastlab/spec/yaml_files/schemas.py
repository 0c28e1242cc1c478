"""The JSON Schemas of the two kinds of YAML file, for editors."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from mcastlab.spec.yaml_files.keys import Keys
from mcastlab.spec.yaml_files.study_keys import StudyKeys
from mcastlab.spec.yaml_files.topology_keys import TopologyKeys

_DIALECT = "http://json-schema.org/draft-07/schema#"


def _schema(keys: type[Keys], title: str) -> JsonSchemaValue:
    """Returns a model's schema, with each definition written out where it is used."""
    schema = keys.model_json_schema()
    definitions = schema.pop("$defs")

    def written_out(part: Any) -> Any:
        if isinstance(part, list):
            return [written_out(item) for item in part]
        if not isinstance(part, dict):
            return part
        whole = definitions.get(part.get("$ref", "").rpartition("/")[2], {}) | part
        return {key: written_out(value) for key, value in whole.items() if key != "$ref"}

    return {"$schema": _DIALECT, "title": title, **GenerateJsonSchema().sort(written_out(schema))}


def topology_schema() -> JsonSchemaValue:
    return _schema(TopologyKeys, "An mcastlab topology")


def study_schema(
    options: Mapping[str, JsonSchemaValue], thresholds: Mapping[str, JsonSchemaValue]
) -> JsonSchemaValue:
    """Returns a study's schema, given those of the forwarders' options and of the thresholds."""
    schema = _schema(StudyKeys, "An mcastlab study")
    keys = schema["properties"]
    for closed, further in ((keys["overlay"], options), (keys["thresholds"], thresholds)):
        closed["properties"] |= further
        closed["additionalProperties"] = False
    # A variant stays open, since a forwarder from a file or a command has options of its own.
    variant = keys["variants"]["anyOf"][0]["additionalProperties"]["oneOf"][0]
    variant["properties"] |= options
    return schema
