"""The geometry of a flow: its points are particles that ride one smooth velocity field of space."""

import math
from dataclasses import dataclass, replace
from typing import Any, final

import jax
import numpy as np

from doobridge.domains import Circle, Domain, Shape, Transfer
from doobridge.errors import InputError
from doobridge.flows.encoding import FlowEncoding, Space
from doobridge.flows.stein import stein_corrected
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.discretisation import DrivenModes
from doobridge.guides.reverse.geometry import Geometry
from doobridge.guides.reverse.operator_input import flat_on
from doobridge.guides.reverse.settings import ITERATIONS, Settings
from doobridge.numerics.formulas import gaussian_kernel, ratio
from doobridge.numerics.geometry import radius
from doobridge.processes.flows.base import Flow, kernel_between
from doobridge.shapes import outlines
from doobridge.shapes.untangling import untangle

# Shown the geodesic's bend, or only a learned flow's few directions, the operator has little to
# find.
_ITERATIONS_WITH_GEODESIC = 700
# Keeps the interpolation between landmarks stable where two anchors nearly coincide.
_RIDGE = 1e-4
# Shares of the largest direction's variance: one that the operator half sees, and rounding error.
_FAINT, _NONE = 0.02, 1e-5
# The states at which a flow's directions are gathered, and their distance in its lengths.
_NEARBY_STATES, _NEARBY = 8, 0.3
# The move, in lengths of the flow, beyond which a crossing is no matter of fine detail.
_FINE_DETAIL = 0.5
# An outline with less area than this, over its squared radius, has no clear sense of turning.
_LEAST_AREA = 0.1


@final
@dataclass(frozen=True, eq=False)
class FlowGeometry(Geometry):
    """For `flow` in `d` dimensions."""

    flow: Flow
    d: int

    # A flow takes an outline anywhere, but for fine detail, and that travels on a straight line.
    digitising_noise = math.inf

    def calibration_paths(self) -> int:
        """A Gaussian kernel is the same everywhere, so each part of a path tells of every other.

        A learned flow can be wrong at a few points alone, where its strength changes quickly.
        """
        return super().calibration_paths() // (4 if self.flow.is_gaussian else 1)

    def iterations(self, settings: Settings) -> int:
        """An edge turns in `d - 1` directions, and its stretch is what takes longest to learn."""
        is_guided = settings.geodesic and settings.known_part
        return _ITERATIONS_WITH_GEODESIC * min(max(self.d - 1, 1), 4) if is_guided else ITERATIONS

    def encoding(
        self,
        domain: Domain,
        references: list[np.ndarray],
        grid: Shape,
        training_grid: Shape,
        modes: DrivenModes | None,
        settings: Settings,
    ) -> FlowEncoding:
        anchors, points = (flat_on(domain, references[0], each) for each in (training_grid, grid))
        length, restriction, extension = self.flow.length, None, None
        if grid != training_grid:
            restriction = domain.transfer(grid, training_grid)
            if domain.has_every_grid:
                extension = domain.transfer(training_grid, grid)
            else:
                extension = _through_space(anchors, points, length)
        # Towards a far target the control has the geodesic already.
        sees_bend = settings.geodesic and len(references) == 1
        space = Space.of(anchors, points, length)
        # The geodesic's bend, like Stein's correction, is written for the Gaussian kernel.
        if self.flow.is_gaussian:
            return FlowEncoding(training_grid, restriction, extension, space, sees_bend)
        projectors = _projectors(self.flow, anchors)
        return FlowEncoding(training_grid, restriction, extension, space, False, *projectors)

    def forward_references(
        self, target: np.ndarray, smooth: np.ndarray, deviation: np.ndarray
    ) -> list[np.ndarray]:
        return [target]

    def relative(self, shift: np.ndarray) -> np.ndarray:
        return shift - shift.reshape(-1, shift.shape[-1]).mean(axis=0)

    def band(self, training_grid: Shape, grid: Shape, smoothed: bool) -> Shape:
        """A flow has no detail finer than this, so what there is must be digitising noise."""
        return tuple(min(4 // len(grid) * m, n) for m, n in zip(training_grid, grid, strict=True))

    def gains(self, variances: np.ndarray) -> np.ndarray:
        """Only the part that the flow makes counts: training could do nothing about the rest."""
        return np.sqrt(np.maximum(variances, 0)) / (variances + 1)

    def check_targets(self, domain: Domain, start: np.ndarray, targets: np.ndarray) -> None:
        """A flow keeps the order of points on a line, and the sense in which an outline runs."""
        if start.shape[-1] == 1:
            moves = [x.reshape(-1, start.size) - x.mean() for x in (targets, start)]
            spreads = [x.std(axis=1) for x in moves]
            agreement = ratio(np.mean(moves[0] * moves[1], axis=1), spreads[0] * spreads[1])
            if agreement.min() < -0.5:
                raise InputError(
                    "the process cannot reach the target: a flow of a line keeps the order of "
                    "the values, and the target reverses it. For functions, use db.Brownian"
                )
        elif _is_outline(domain, start):
            for target in targets:
                areas = [ratio(outlines.signed_area(x), radius(x) ** 2) for x in (start, target)]
                is_reversed = np.prod(areas) < 0 and np.abs(areas).min() > _LEAST_AREA
                if is_reversed and not outlines.crosses_itself(start):
                    raise InputError(
                        "the process cannot reach the target: it runs the other way round than "
                        "the start, and a flow cannot turn an outline inside out. Reverse its "
                        "points, or let db.prepare match them"
                    )

    def with_blank_correction(self, bridge: Bridge) -> Bridge:
        """In the plane, Stein's correction restores 3% of the variance.

        Beyond it the error is mostly not linear, and the correction adds 1% to the stretch.
        """
        is_learned = bridge.operator is not None and bridge.spec.settings.known_part
        if not (is_learned and self.flow.is_gaussian and self.d <= 2):
            return bridge
        points = math.prod(bridge.spec.training_grid)
        return replace(bridge, stein=np.zeros((bridge.law.steps, points, points), np.float32))

    def finished(self, bridge: Bridge) -> Bridge:
        bridge = self.with_blank_correction(bridge)
        return bridge if bridge.stein is None else stein_corrected(bridge, self.flow.length)

    def mend(
        self,
        domain: Domain,
        start: np.ndarray,
        targets: np.ndarray,
        routes: np.ndarray,
        values: np.ndarray,
    ) -> tuple[int, np.ndarray | None]:
        if not _is_outline(domain, start):
            return 0, None
        return untangle(start, targets, routes, values, _FINE_DETAIL * self.flow.length)


def _projectors(flow: Flow, anchors: np.ndarray) -> tuple[Any, Any]:
    """What the operator may see of a deviation at the anchors, and where it may move them.

    It sees the flow's principal components, fading with their variance. Training has no example of
    the other directions, so its response to them is arbitrary, and a real target always has some
    part there. Unseen, that part travels on a straight line. It moves only in directions that the
    flow has at nearby states, so that an exact symmetry stays exact.
    """
    near, points = flow.recentred(anchors)

    def kernel(points: np.ndarray) -> np.ndarray:
        with jax.core.eval_context():
            return (
                np.asarray(kernel_between(near, points, points), float).reshape(points.size, -1)
                / flow.amplitude**2
            )

    def leading(covariance: np.ndarray, share: float) -> np.ndarray:
        spectrum, axes = np.linalg.eigh(covariance)
        return axes * (spectrum**2 / (spectrum**2 + (share * spectrum[-1]) ** 2)) @ axes.T

    own = kernel(points)
    moves = np.random.default_rng(0).normal(size=(_NEARBY_STATES, points.size)) @ own
    moves *= _NEARBY * flow.length / np.sqrt(np.mean(moves**2))
    nearby = np.mean([kernel(points + move.reshape(points.shape)) for move in moves], axis=0)
    return leading(own, _FAINT), leading(nearby, _NONE)


def _is_outline(domain: Domain, state: np.ndarray) -> bool:
    return isinstance(domain, Circle) and state.shape[-1] == 2 and len(state) > 2


def _through_space(anchors: np.ndarray, points: np.ndarray, length: float) -> Transfer:
    """Interpolation by a kernel of the flow's length, so that close landmarks get like values."""
    gram = gaussian_kernel(anchors, anchors, length) + _RIDGE * np.eye(len(anchors))
    return Transfer((np.linalg.solve(gram, gaussian_kernel(anchors, points, length)).T,))
