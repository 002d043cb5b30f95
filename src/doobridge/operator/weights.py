"""An operator's weights, by their places in it."""

from collections.abc import Mapping
from typing import Any

import jax

from doobridge.operator.uno import Operator


def named_weights(operator: Operator | None) -> dict[str, Any]:
    return {_name(place): weight for place, weight in jax.tree.leaves_with_path(operator)}


def with_weights(blank: Operator, named: Mapping[str, Any]) -> Operator:
    return jax.tree.map_with_path(
        lambda place, own: jax.device_put(named[_name(place)].reshape(own.shape)), blank
    )


def _name(place: Any) -> str:
    return "operator/" + jax.tree_util.keystr(place, simple=True, separator="/")
