"""How well a fitted model predicts tips and times that it was not shown, beside simpler ones.

The parameters stay at their best values for all the data. What a process has learned from the
specimens is far more than a few numbers, so it is learned again without what is held out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np

from doobridge.errors import InputError
from doobridge.inference.histories.poses import posed
from doobridge.inference.specimens.scores import OURS, HeldOut, Score, ranks_among
from doobridge.model.histories.phylogeny import reconstruct
from doobridge.model.histories.series import smooth
from doobridge.numerics.formulas import spaced
from doobridge.numerics.geometry import radius
from doobridge.processes.base import Process
from doobridge.runtime.progress import track
from doobridge.shapes.averaging import mean_of
from doobridge.trees import Tree

# Enough cases to know a coverage to a few per cent, and the specimens that are scored of each.
_CASES, _SPECIMENS, _DRAWS = 96, 12, 200
# A process is learned once for each block of cases. Within a block, cases are held out one at a
# time as long as all folds together have no more than this many values; beyond that, several at
# once.
_BLOCKS, _VALUES = 8, 2_000_000


@final
@dataclass(frozen=True)
class Fitted:
    """A process, all its best values, and further keywords of `reconstruct` or `smooth`.

    `learn` makes the process from a stack of specimens, if that is where it came from.
    """

    process: Process
    best: Mapping[str, float]
    keywords: Mapping[str, Any] = field(default_factory=dict)
    learn: Callable[[np.ndarray], Process] | None = None

    def given(self, seen: np.ndarray) -> dict[str, Any]:
        """The arguments of a fold in which only the stack `seen` is known."""
        process = self.process if self.learn is None else self.learn(seen)
        return {**self.keywords, "fixed": self.best, "n": _DRAWS, "process": process}


def held_out_tips(
    models: Mapping[str, Fitted], tree: Tree, tips: Mapping[str, np.ndarray], progress: bool = False
) -> HeldOut:
    """Each tip's specimens, predicted from the other tips'.

    `models` has ours under `OURS`, and its rivals. `tips` has stacks that share one frame.
    """
    if len(names := sorted(tips, key=tree.node)) < 3:
        raise InputError("holding out a tip takes three with specimens")
    test = HeldOut.of("the points of held-out tips", [*list(models)[1:], "mean shape"])
    aligned, size = models[OURS].keywords.get("aligned", False), len(tree) * tips[names[0]][0].size
    blocks = _blocks(names, size)
    for block in track(blocks, "testing", len(blocks), progress):
        gone = {name for fold in block for name in fold}
        seen = np.concatenate([tips[name] for name in names if name not in gone])
        given = {label: model.given(seen) for label, model in models.items()}
        for fold in block:
            rest = {name: tips[name] for name in names if name not in fold}
            for label, how in given.items():
                history = reconstruct(tree=tree, tips=rest, **how)
                for name in fold:
                    draws = history.predictive(name)
                    if history.mean is not None:
                        # So that no method's error holds that of a mean of draws.
                        draws = draws - draws.mean(axis=0) + history.mean[tree.node(name)]
                    _score(test.scores[label], draws, tips[name], aligned)
            mean = mean_of(np.array([mean_of(stack) for stack in rest.values()]))
            for name in fold:
                _score(test.scores["mean shape"], mean[None], tips[name], aligned)
    return test


def held_out_times(
    models: Mapping[str, Fitted], times: np.ndarray, values: np.ndarray, progress: bool = False
) -> HeldOut:
    """All specimens of each time but the first and the last, predicted from the other times'.

    The arguments are as for `held_out_tips`, with a row of `values` for each of `times`.
    """
    if len(inner := np.unique(times)[1:-1].tolist()) < 1:
        raise InputError("holding out a time takes three")
    test = HeldOut.of("the points at held-out times", [*list(models)[1:], "regression"])
    aligned = models[OURS].keywords.get("aligned", False)
    blocks = _blocks(inner, values.size)
    for block in track(blocks, "testing", len(blocks), progress):
        seen = values[~np.isin(times, np.concatenate(block))]
        given = {label: model.given(seen) for label, model in models.items()}
        for fold in block:
            is_gone = np.isin(times, fold)
            rows = np.concatenate([np.flatnonzero(times == time)[:_SPECIMENS] for time in fold])
            rest = np.where(is_gone[:, None, None], np.nan, values)
            for label, how in given.items():
                draws = smooth(times=times, values=rest, at=fold, **how).predictive
                for row in rows:
                    _score(test.scores[label], draws[:, row], values[[row]], aligned)
            line = _regression(times[~is_gone], values[~is_gone])
            for row in rows:
                _score(test.scores["regression"], line(times[row])[None], values[[row]], aligned)
    return test


def _blocks(cases: Sequence[Any], size: int) -> list[list[list[Any]]]:
    """Blocks of folds of cases, in which neighbours are apart. A fold costs `size` values."""
    chosen = [cases[k] for k in spaced(len(cases), _CASES)]
    folds = int(np.clip(_VALUES // (size * _BLOCKS), 1, _CASES))
    blocks = [chosen[first::_BLOCKS] for first in range(min(_BLOCKS, len(chosen)))]
    return [[own[first::folds] for first in range(min(folds, len(own)))] for own in blocks]


def _score(score: Score, draws: np.ndarray, truths: np.ndarray, aligned: bool) -> None:
    """One case. A single draw is a prediction with no region."""
    mean, truths = draws.mean(axis=0), truths[spaced(len(truths), _SPECIMENS)]
    if aligned:
        draws, truths = posed(draws, mean), posed(truths, mean)
    ranks = np.array([ranks_among(draws, truth) for truth in truths]) if len(draws) > 1 else None
    score.add((truths - mean) / (radius(mean) or 1), ranks)


def _regression(times: np.ndarray, values: np.ndarray) -> Callable[[float], np.ndarray]:
    """Each coordinate's straight line on time."""
    mean, offsets = mean_of(values), times - times.mean()
    weights = np.tensordot(offsets**2, np.isfinite(values), 1)
    slope = np.tensordot(offsets, np.nan_to_num(values - mean), 1) / np.maximum(weights, 1e-300)
    return lambda time: mean + (time - times.mean()) * slope
