"""`learn_flow`, and the choice between a learned flow and a Gaussian kernel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from doobridge.errors import InputError
from doobridge.inference.specimens.covariance import LEAST_SPECIMENS, LEAST_SPREAD, FieldCovariance
from doobridge.numerics.geometry import radius
from doobridge.processes.flows.learned import LearnedFlow
from doobridge.shapes.alignment import onto_each
from doobridge.shapes.averaging import mean_of
from doobridge.shapes.kinds import Kind
from doobridge.shapes.sample import Sample, alike

# The mean of specimens in one frame is about as large as they are, and that of others shrinks.
_ONE_FRAME = 0.9
# As in `choose_kunita`: the gap counts as this many points, with noise of this share of its size.
_BLOCKS, _NOISE_FLOOR = 64, 0.15
# If more of the squared gap lies outside a sample's fields, the ends differ otherwise than it does.
_MOST_RESIDUAL = 0.3


@final
@dataclass(frozen=True)
class FlowChoice:
    """A learned flow if that is the better one, a `text` that says why, and `facts` for JSON."""

    process: LearnedFlow | None
    text: str
    facts: dict[str, Any]

    def as_dict(self) -> dict[str, Any]:
        return {"learned": self.process is not None, "text": self.text, **self.facts}


def learn_flow(specimens: Any) -> LearnedFlow:
    """A flow that gives their mean shape the variation of the `specimens` in unit time.

    They are a stack, list or mapping of two or more shapes with the same points, in any frames. The
    flow keeps a bilateral symmetry that they have, and changes neither pose nor size. From eight
    on, it has their own directions of variation. It lies in their frame if they share one, or else
    in that of the first, and follows a start that is in another.
    """
    named = alike(specimens)
    if len(named) < len(specimens):
        raise InputError(
            f"only {len(named)} of the {len(specimens)} specimens have the same points, with "
            "enough of them present: make them correspond first, as db.prepare_groups does"
        )
    sample = Sample.of(specimens)
    return _flow(FieldCovariance.of(sample), _frame(sample, named))


def choose_flow(specimens: Mapping[str, np.ndarray], kind: Kind | None = None) -> FlowChoice:
    """The flow of `learn_flow`, if it predicts held-out specimens better than Gaussian kernels."""
    try:
        sample = Sample.of(specimens, kind=kind)
        covariance = FieldCovariance.of(sample)
    except InputError as error:
        return FlowChoice(None, f"No flow is learned: {error}", {})
    flow = _flow(covariance, _frame(sample, alike(specimens)))
    return _choice(sample, covariance, flow, covariance.is_better)


def choose_flow_between(
    starts: np.ndarray,
    targets: np.ndarray,
    specimens: Mapping[str, np.ndarray],
    kind: Kind | None,
    duration: float,
    insist: bool = False,
) -> FlowChoice:
    """For pairs of aligned ends `(pairs, points, d)`, of which the targets may lack points.

    The fields lie on the shape half-way, and the amplitude makes the gap typical. `specimens` are
    the others of the file. With `insist`, the flow is learned even if it is no better.
    """
    gaps, seen = np.nan_to_num(targets - starts), np.isfinite(targets).all(axis=(0, 2))
    ends = np.unique(starts, axis=0), np.unique(np.where(seen[:, None], targets, 0), axis=0)
    ends = ends[0], np.where(seen[:, None], ends[1], np.nan)
    named = {f"end {k}": shape for k, shape in enumerate([*ends[0], *ends[1]])}
    middle = starts.mean(axis=0) + seen.all() * gaps.mean(axis=0) / 2
    size = float(np.sqrt(np.mean(gaps[:, seen] ** 2)))
    try:
        if size <= LEAST_SPREAD * radius(middle):
            raise InputError("the ends are the same shape")
        others = {f"other {name}": shape for name, shape in specimens.items()}
        sample = Sample.of(named | others, middle, kind=kind)
        places = onto_each(middle, sample.mean, mirrors=True)(middle)
        covariance = FieldCovariance.of(sample, places, size / radius(middle), not seen.all())
    except InputError as error:
        if insist:
            raise
        return FlowChoice(None, f"No flow is learned: {error}", {})
    flow = _flow(covariance, middle)

    fields = covariance.at(places) @ onto_each(places, middle, mirrors=True).rotation
    fields = fields[:, seen] / np.sqrt(np.sum(fields**2, axis=0).mean())
    fields, moves = (x.reshape(len(x), -1) for x in (fields, gaps[:, seen]))
    noise = _NOISE_FLOOR**2 * max(seen.sum() / _BLOCKS, 1) * np.eye(len(fields))
    residual = moves - np.linalg.solve(fields @ fields.T + noise, fields @ moves.T).T @ fields
    share = float(np.sum(residual**2) / np.sum(moves**2))
    # Where only a part is seen, the flow's size there is to be that of the gap.
    flow = flow.with_amplitude(size / np.sqrt(np.sum(fields**2) / moves.shape[1] * duration))
    if covariance.is_better and share > _MOST_RESIDUAL and not insist:
        text = f"No flow is learned: {share:.0%} of the gap is unlike the specimens' own variation"
        return FlowChoice(None, text, {"specimens": len(sample)})
    return _choice(sample, covariance, flow, covariance.is_better or insist, residual_share=share)


def _frame(sample: Sample, named: dict[str, np.ndarray]) -> np.ndarray:
    """A shape in the specimens' common frame, or else the most complete of them."""
    stack = np.array(list(named.values()))
    mean, sizes = mean_of(stack), np.sqrt(np.nanvar(stack, axis=1).sum(axis=1))
    own = stack[sample.seen.sum(axis=1).argmax()]
    scatter = np.sqrt(np.nanmean(stack, axis=1).var(axis=0).sum())
    is_shared = radius(mean) > _ONE_FRAME * sizes.mean() + scatter
    return mean if is_shared else own


def _flow(covariance: FieldCovariance, frame: np.ndarray) -> LearnedFlow:
    """In the frame of a shape that has the sample's points."""
    move = onto_each(covariance.places, frame, mirrors=True)
    # Rounding decides an eigenvector's sign, and a seed must give the same paths in any units.
    moves = covariance.at(covariance.places) @ move.rotation
    leaning = np.tensordot(moves, np.random.default_rng(0).normal(size=moves.shape[1:]))
    fields = np.where(leaning < 0, -1, 1)[:, None, None] * covariance.fields
    return LearnedFlow.of(covariance.centres, covariance.width, fields, covariance.places).moved(
        move
    )


def _choice(
    sample: Sample, covariance: FieldCovariance, flow: LearnedFlow, is_taken: bool, **more: float
) -> FlowChoice:
    count, is_symmetric = len(sample), sample.mirror is not None
    facts = {"specimens": count, "symmetric": is_symmetric, "log_score_gain": covariance.gain}
    if not is_taken:
        cause = f"that of {count} specimens predicts them no better than a Gaussian kernel"
        if count < LEAST_SPECIMENS:
            cause = f"that takes symmetry, or {LEAST_SPECIMENS} specimens with the same points"
        return FlowChoice(None, f"No flow is learned: {cause}", facts)
    text = f"Flow learned from {count} specimens"
    if sample.mirror is not None:
        facts["asymmetric_share"] = sample.mirror.asymmetry(sample.shapes)
        text += f", which are symmetric but for {facts['asymmetric_share']:.0%} of their variance"
    whose = "a held-out specimen" if count >= LEAST_SPECIMENS else "their differences"
    text += f". It gives {whose} a log density {covariance.gain:+.1f} beside a Gaussian kernel's"
    return FlowChoice(flow, text, facts | {"sample_share": covariance.sample_share} | more)
