"""The least-squares loss of a field's residual: equations (14) and (15) of the paper."""

from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from doobridge.guides.reverse.operator_input import Instant, OperatorInput
from doobridge.operator import Operator
from doobridge.runtime.devices import compiled_loop, summed
from doobridge.training.examples import Examples
from doobridge.training.loop import Objective, Schedule, descend

# The clip is for rare outliers alone: one that acts on most batches biases the regression.
_CLIP = 30.0

_descend = compiled_loop(descend)


@final
class Regression(Objective):
    """`E weight (‖residual - label‖² - ‖label‖²)`, in the norm of a `(points, points)` `metric`.

    The labels' own square is noise that no operator changes, so one that outputs zero scores zero.
    """

    operator_input: OperatorInput
    instants: Instant
    metric: Float[Any, "points points"]

    def residual(self, operator: Operator, batch: Examples) -> Float[Array, "samples points d"]:
        moved = self.operator_input.moved(batch.shift)
        return moved.residual(operator, self.instants.at(batch.step), batch.deviation)

    def value_and_grad(self, operator: Operator, batch: Examples) -> tuple[Array, Operator]:
        def loss(operator: Operator, batch: Examples) -> Array:
            found = self.residual(operator, batch)
            error = jnp.einsum("pq,sqd->spd", self.metric, found) * (found - 2 * batch.label)
            return batch.weight @ jnp.sum(error, axis=1).mean(axis=1)

        batch = batch._replace(weight=batch.weight / len(batch.weight))
        return summed(partial(jax.value_and_grad(loss), operator), batch)

    def optimiser(self, schedule: Schedule) -> optax.GradientTransformation:
        adam = optax.adamw(schedule, b2=0.99, weight_decay=0.01)
        return optax.chain(optax.clip_by_global_norm(_CLIP), adam)

    def round(self, learner: Any, schedule: Schedule, batches: Examples) -> tuple[Any, Array]:
        return _descend(self, learner, schedule, batches)


def label_scale(pairs: Examples, std: Float[np.ndarray, "steps d"]) -> Float[np.ndarray, " d"]:
    """The size of what an antithetic pair does not cancel, which bounds what there is to learn."""
    mean, apart = _uncancelled(pairs, std)
    return np.sqrt(np.mean(mean**2 + apart, axis=(0, 1))).astype(np.float32)


def label_square(pairs: Examples, std: np.ndarray, metric: np.ndarray) -> float:
    """The square of that size as the loss measures it. With the loss, it is what is unexplained."""
    mean, apart = _uncancelled(pairs, std)
    squares = np.sum(mean * (metric @ mean), axis=1).mean(axis=1) + apart.mean(axis=(1, 2))
    return float(np.average(squares, weights=pairs.weight.mean(axis=1)))


def _uncancelled(pairs: Examples, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's mean label, and the variance that is left because its states lie apart."""
    unit = np.where(std > 0, std, 1)[pairs.step[:, 0], None]
    gap = np.square((pairs.deviation[:, 0] - pairs.deviation[:, 1]) / (2 * unit))
    share = (pairs.weight / pairs.weight.sum(axis=1, keepdims=True))[..., None, None]
    return np.sum(share * pairs.label, axis=1), pairs.label.var(axis=1) * gap.mean(axis=2)[
        ..., None
    ]


def rescaled(operator: Operator, scale: Float[np.ndarray, " d"]) -> Operator:
    """The operator whose output is `scale` times as large."""
    weight = jax.device_put(np.asarray(operator.projection.weight) * scale[:, None])
    return eqx.tree_at(lambda operator: operator.projection.weight, operator, weight)
