import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from doobridge.shapes.generated import butterfly
from doobridge.shapes.outlines import untangled


def test_crossings_are_found_for_each_outline():
    square, bow = [[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 0], [1, 1], [1, 0], [0, 1]]
    assert db.crosses_itself([[square, bow]]).tolist() == [[False, True]]


@pytest.mark.parametrize("first", [0, 50, 198])
def test_only_small_loops_are_smoothed_and_only_where_they_are(first):
    outline = ellipse(200)
    outline[[first, first + 1]] = outline[[first + 1, first]]
    np.testing.assert_array_equal(untangled(outline[None], farthest=0.001)[0], outline)
    (mended,) = untangled(outline[None], farthest=0.2)
    assert not db.crosses_itself(mended)
    assert np.sum(np.any(mended != outline, axis=1)) < 12


def test_spiky_cells_do_not_tangle(data):
    cells = db.read_shapes(data / "cell_outlines/cells.txt")
    ends = db.prepare(cells["553"], cells["415"])
    flow = db.KunitaFlow(8, 16)
    paths = db.fit(flow, ends.start, domain=ends.domain, iterations=0).sample(ends.target, n=4)
    assert paths.untangled > 0
    assert not db.crosses_itself(paths.values).any()


def test_the_choice_recovers_the_flow_that_made_the_target():
    start, flow = butterfly(), db.KunitaFlow(0.03, 0.2)
    targets = db.simulate(flow, start, domain=db.Circle(), n=5, times=[1]).values[:, 0]
    chosen = [db.choose_kunita(start, target).process for target in targets]
    assert np.median([flow.amplitude for flow in chosen]) == pytest.approx(0.03, rel=0.2)
    assert np.median([flow.length for flow in chosen]) == pytest.approx(0.2, rel=0.2)


def test_digitising_noise_and_units_do_not_drive_the_choice():
    start, target = butterfly(1000), butterfly(1000, span=1.1, tail=1.2)
    jitter = 0.2 * np.std(target - start) * np.random.default_rng(0).normal(size=start.shape)
    clean = db.choose_kunita(start, target)
    rough = db.choose_kunita(500 * start + 1e6, 500 * (target + jitter) + 1e6)
    assert rough.process.amplitude / 500 == pytest.approx(clean.process.amplitude, rel=0.1)
    assert rough.process.length / 500 == pytest.approx(clean.process.length, rel=0.1)
    assert rough.residual_share - clean.residual_share == pytest.approx(0.04, abs=0.015)


def test_equal_shapes_get_a_faint_flow():
    choice = db.choose_kunita(ellipse(30), ellipse(30))
    assert 0 < choice.process.amplitude < 0.01
    assert choice.residual_share == 0
