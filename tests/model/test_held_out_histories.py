import numpy as np
import pytest

import doobridge as db
from doobridge.inference.specimens.scores import OURS
from doobridge.model.histories.held_out import Fitted, held_out_times, held_out_tips
from doobridge.trees import parse_tree

MODELS = {
    label: Fitted(db.Brownian(amplitude), {"amplitude": amplitude, "noise": 0.02})
    for label, amplitude in ((OURS, 0.1), ("too slow", 0.05))
}
BASE = np.random.default_rng(0).normal(size=(40, 2))


def check(test, cases, baseline):
    """Points are independent, but two cases share a branch, which doubles the variance."""
    assert test.cases == cases
    deviation = np.sqrt(2 * 0.95 * 0.05 / (cases * len(BASE)))
    assert test.scores[OURS].coverage() == pytest.approx(0.95, abs=3 * deviation)
    assert test.scores["too slow"].coverage() < 0.75
    assert test.scores[OURS].error < test.scores[baseline].error


def test_the_true_model_covers_held_out_tips_and_a_slow_one_does_not():
    pairs = ",".join(f"(a{k}:1,b{k}:1):3" for k in range(6))
    tree, random = parse_tree(f"({pairs});"), np.random.default_rng(1)
    steps = 0.1 * np.sqrt(tree.lengths)[:, None, None] * random.normal(size=(len(tree), 40, 2))
    tips = {tip: BASE + steps[tree.lineage(tree.node(tip))].sum(axis=0) for tip in tree.tips}
    tips = {tip: state + 0.02 * random.normal(size=(2, 40, 2)) for tip, state in tips.items()}
    check(held_out_tips(MODELS, tree, tips), 12, "mean shape")


def test_the_true_model_covers_held_out_times_and_a_slow_one_does_not():
    random = np.random.default_rng(2)
    values = BASE + 0.1 * random.normal(size=(14, 40, 2)).cumsum(axis=0)
    values += 0.02 * random.normal(size=values.shape)
    check(held_out_times(MODELS, np.arange(14.0), values), 12, "regression")
