from dataclasses import dataclass

import equinox as eqx
import jax
import numpy as np
import pytest

import doobridge as db
from doobridge.operator import Operator, Plan

apply = jax.jit(lambda operator, *inputs: operator(*inputs))


@dataclass(frozen=True)
class Doughnut(db.Circle):
    """A 2-D domain made of two circles, to show that the operator needs no second copy."""

    axes = 2
    resampling = db.Domain.resampling

    def locate(self, grid):
        return np.stack(np.meshgrid(*(np.arange(n) / n for n in grid), indexing="ij"), axis=-1)

    def transform(self, grid, band):
        rows, columns = (db.Circle().transform((n,), (b,)) for n, b in zip(grid, band, strict=True))
        # Along the rows, both signs of each frequency are distinct modes.
        weight = np.where(np.arange(len(rows[0])) == 0, 1, 0.5)[:, None]
        analysis = np.vstack([weight * rows[0], (weight * rows[0]).conj()[1:]])
        synthesis = np.hstack([rows[1], rows[1].conj()[:, 1:]])
        return np.kron(analysis, columns[0]), np.kron(synthesis, columns[1])


def random_operator(domain, training_grid):
    random = np.random.default_rng(0)
    operator = Operator(1, 1, 1, 8, Plan.of(domain, training_grid, training_grid, 2), random)
    weight = np.float32(random.normal(size=(1, 8)))
    return eqx.tree_at(lambda operator: operator.projection.weight, operator, weight)


def evaluate(operator, domain, grid, training_grid, clock=0.5):
    s = domain.coordinates(grid).reshape(-1, domain.axes)
    inputs = np.cos(2 * np.pi * s).sum(axis=1)[:, None, None]
    plan = Plan.of(domain, grid, training_grid, 2)
    return np.asarray(apply(operator, inputs, np.full((1, 1), clock), plan)).reshape(grid)


@pytest.mark.parametrize(
    ("domain", "training_grid", "coarse", "fine", "stride"),
    [
        (db.Circle(), (16,), (16,), (128,), 8),
        (db.Circle(), (33,), (15,), (45,), 3),
        (db.Interval(), (16,), (17,), (65,), 4),
        (Doughnut(), (12, 12), (12, 13), (36, 39), 3),
    ],
    ids=str,
)
def test_one_operator_serves_every_grid(domain, training_grid, coarse, fine, stride):
    operator = random_operator(domain, training_grid)
    low, high = (evaluate(operator, domain, grid, training_grid) for grid in (coarse, fine))
    shared = high[(slice(None, None, stride),) * domain.axes]
    assert np.abs(low - shared).max() < 0.01 * np.ptp(high)


def test_time_matters():
    operator = random_operator(db.Circle(), (16,))
    early, late = (evaluate(operator, db.Circle(), (16,), (16,), clock) for clock in (0.1, 0.9))
    assert np.abs(early - late).max() > 0.01 * np.ptp(late)


def test_samples_do_not_mix():
    operator, plan = random_operator(db.Circle(), (16,)), Plan.of(db.Circle(), (16,), (16,), 2)
    random = np.random.default_rng(1)
    inputs, clocks = random.normal(size=(16, 1, 5)), random.random((1, 5))
    together = apply(operator, inputs, clocks, plan)
    alone = apply(operator, inputs[..., :1], clocks[:, :1], plan)
    np.testing.assert_allclose(together[..., :1], alone, atol=1e-5)
