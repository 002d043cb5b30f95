"""The benchmark's references agree with each other, and its measures tell right from wrong."""

from dataclasses import replace

import numpy as np
import pytest

from benchmark.textbook.measures import calibration_errors, misses
from benchmark.textbook.problems import PROBLEMS
from benchmark.textbook.references import SHARES, FreePaths, Lattice, WeightedPaths


def gaps(one, other):
    return one.distance(other.quantiles.transpose(2, 0, 1)), abs(
        one.log_density - other.log_density
    )


def test_the_lattice_has_the_closed_form_of_a_square_root_process():
    problem = replace(PROBLEMS["cir"], target=(0.05,))
    exact, lattice = problem.method(problem), Lattice(((0, 0.8),), 200)
    assert max(gaps(exact, lattice(problem))) < 0.005
    louder = replace(problem, noise=lambda t, x, dw: 1.2 * problem.noise(t, x, dw))
    assert min(gaps(exact, lattice(louder))) > 0.02


@pytest.mark.parametrize("rounds", [0, 2])
def test_weighted_paths_have_the_closed_form_of_a_linear_process(rounds):
    problem = replace(PROBLEMS["integrated"], target=(1, np.nan), error=0.2)
    exact, found = problem.method(problem), WeightedPaths(40, 20_000, rounds=rounds)(problem)
    assert max(gaps(exact, found)) < 3 * found.error[0]
    assert min(gaps(problem.method(replace(problem, error=0.4)), found)) > 3 * found.error[0]


def test_calibration_passes_brownian_bridges_and_no_others():
    problem = replace(PROBLEMS["well"], drift=lambda t, x: 0 * x, start=(0,))
    true, *others = np.split(FreePaths(10, 12_000)(problem).values, 3)
    line = SHARES[:, None]

    def bridges(size):
        return [size * (free - line * free[:, -1:]) + line * true[:, -1:] for free in others]

    assert not misses(calibration_errors(true, *bridges(1)))
    assert misses(calibration_errors(true, *bridges(0.8))) == ["spread", "distance"]
