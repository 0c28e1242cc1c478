"""The base class of the models that are stored."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Model(BaseModel):
    # Schemas are built on first use, which most runs need for few of the models.
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


def unless_set(default: Any) -> Any:
    """Declares a field of the plan that is written only where it differs from its default.

    A stored run is resumed by a hash of its plans, which a later release must not change.
    """
    return Field(default=default, exclude_if=lambda value: value == default)
