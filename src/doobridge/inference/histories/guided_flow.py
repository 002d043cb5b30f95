"""A flow's history as a function of standard normal innovations, and their exact joint density.

A step is `x' = x + L w`, where `L Lᵀ` is the kernel at `x` times the step's length. The guide draws
`w` from its law given a Gaussian message about `x'`. Whatever the message, that is a change of
variables with a triangular Jacobian, so the density is exact.

States are matrices `(rows, columns)`: `(points, d)` if all axes share one kernel, and otherwise one
column. A message about a shape of unknown pose is flat along its similarities. Shifts are taken out
of its precision. Scale and rotations couple the axes, so they are a few more variables `p`.
"""

from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from doobridge.inference.histories import messages, poses
from doobridge.inference.histories.kalman import free_directions
from doobridge.inference.histories.observations import Observations, Within
from doobridge.inference.histories.parameters import Parameters, Values
from doobridge.inference.histories.steps import Steps
from doobridge.runtime.devices import compiled

# An Euler step lacks the second-order term, which alone moves the kernel's faintest modes. Noise at
# each point stands in for it, with this share of the step's variance times its strain.
_SECOND_ORDER, _LEAST_SHARE = 0.02, 1e-7
# An exact value is taken to have this share of the data's spread as its noise.
_EXACT = 1e-5


class Pull(NamedTuple):
    """`exp(-½ rᵀ (precision - V Vᵀ) r)`, for `r = x - centre`, where `V = precision @ turns`."""

    precision: Float[Any, "... rows rows"]
    centre: Float[Any, "... rows columns"]
    turns: Float[Any, "... rows columns k"]
    freed: Float[Any, "... rows columns k"]

    @classmethod
    def of(cls, message: np.ndarray, origin: np.ndarray, d: int, is_posed: bool) -> Self:
        """From a message about `x - origin`."""
        root, offset = np.split(message, [len(message)], axis=1)
        precision, centre = root.T @ root, origin + np.linalg.lstsq(root, offset, 1e-9)[0]
        turns = poses.turns(centre.reshape(-1, d)).reshape(*origin.shape, -1)[..., : 4 * is_posed]
        gram = np.einsum("ack,acl->kl", *[np.tensordot(root, turns, 1)] * 2)
        spectrum, axes = np.linalg.eigh(gram)
        is_held = spectrum > 1e-12 * spectrum.max(initial=0)
        turns = turns @ (axes * is_held / np.sqrt(np.where(is_held, spectrum, 1)))
        return cls(precision, centre, turns, np.tensordot(precision, turns, 1))

    def whole(self) -> Float[np.ndarray, "values values"]:
        """The precision, with the pose freed, between the values of a flat state."""
        freed = self.freed.reshape(self.centre.size, -1)
        return np.kron(self.precision, np.eye(self.centre.shape[1])) - freed @ freed.T

    def pose_of(self, x: Array) -> Float[Array, " k"]:
        return jnp.tensordot(x - self.centre, self.freed)


class Step(NamedTuple):
    """`own` is the specimens at its end, for a unit noise. They have `freedom` degrees of freedom."""

    read: Any
    write: Any
    length: Any
    kind: Any
    freedom: Any
    own: Pull
    later: Pull


class Root(NamedTuple):
    """`x = origin + free y`. For a unit noise, `own` and `later` are rows `[precision | pull]` of `y`."""

    origin: Float[Any, "rows columns"]
    free: Float[Any, "values free"]
    own: Float[Any, "free free+1"]
    later: Float[Any, "free free+1"]
    seen: Pull
    freedom: Any


@final
class GuidedFlow(eqx.Module):
    """Its histories are measured from `root.origin`. `constant` is in every log density."""

    parameters: Parameters
    steps: Step
    root: Root
    within: Within
    least_noise: float
    constant: float
    rates: tuple[str, ...] = eqx.field(static=True)
    slots: int = eqx.field(static=True)
    d: int = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        seen: Observations,
        parameters: Parameters,
        steps: Steps,
        columns: int,
        scores: np.ndarray,
        cloud: Float[np.ndarray, "draws rows values"],
    ) -> Self:
        """The messages take each step's covariance as its mean over a `cloud` of histories."""
        values, origin = parameters.at(scores), seen.origin.reshape(-1, columns)
        lengths = (seen.lengths / np.maximum(steps.counts, 1))[steps.nodes]
        kinds, least = seen.classes[steps.nodes], _EXACT * seen.spread * parameters.is_exact
        points = (seen.origin + cloud[:, steps.sources]).reshape(len(cloud), -1, *origin.shape)
        times = lengths * seen.factors(values)[kinds]
        reaches = messages.root_of(np.asarray(_mean_covariances(parameters, scores, points, times, seen.d)))

        is_posed, size = seen.reference is not None, len(origin)
        own = np.zeros((len(lengths) + 1, size, size + columns))
        own[steps.rows] = [_own_message(seen, node, origin) for node in range(len(steps.rows))]
        later, noise = np.zeros_like(own), values["noise"] + least
        for i in reversed(range(len(lengths))):
            both = messages.joined(own[i + 1] / noise, later[i + 1])[0]
            earlier = messages.before(both, np.eye(size), 0 * origin, reaches[i])[0]
            later[steps.sources[i]] = messages.joined(later[steps.sources[i]], earlier)[0]
        own, later = ([Pull.of(m, origin, seen.d, is_posed) for m in ms] for ms in (own, later))  # type: ignore[assignment]
        freedoms = np.zeros(len(own))
        freedoms[steps.rows] = seen.freedoms

        free = free_directions(seen)[:, : seen.size * (seen.root is None)]
        first = origin if seen.root is None else seen.root.reshape(origin.shape)
        rows = [
            free.T @ pull.whole() @ np.column_stack([free, (pull.centre - first).ravel()])
            for pull in (own[0], later[0])
        ]
        stacked = (Pull(*map(np.array, zip(*pulls[1:], strict=True))) for pulls in (own, later))
        return cls(
            parameters,
            Step(steps.reads, steps.writes, lengths, kinds, freedoms[1:], *stacked),
            Root(first, free, *rows, own[0], freedoms[0]),  # type: ignore[call-arg]
            seen.within(parameters.is_exact),
            least,
            _log_chart(seen) + seen.log_counts(),
            seen.rates,
            steps.slots,
            seen.d,
        )

    @property
    def size(self) -> int:
        steps, rows, columns, k = self.steps.own.turns.shape
        return self.root.free.shape[1] + steps * (rows * columns + 2 * k)

    def density(self, scores: Array, z: Array) -> tuple[Array, Float[Array, "rows values"]]:
        values, root = self.parameters.at(scores, jnp), self.root
        noise, (steps, *shape, k) = values["noise"] + self.least_noise, self.steps.own.turns.shape
        factors = jnp.array([1.0, *(values[name] for name in self.rates)])
        first, log = root.origin, self.constant + self.within.log_density(noise, jnp)
        if free := root.free.shape[1]:
            rows = root.own / noise**2 + root.later
            factor = jnp.linalg.cholesky(rows[:, :-1])
            mean = solve_triangular(factor, rows[:, -1], lower=True)
            first += (root.free @ solve_triangular(factor.T, mean + z[:free])).reshape(shape)
            log -= jnp.log(factor.diagonal()).sum()
        log += _log_seen(root.seen, root.freedom, first, noise)

        def advance(slots: Array, inputs: tuple[Step, Array]) -> tuple[Array, tuple[Array, Array]]:
            step, white = inputs
            x = slots[step.read]
            variance = covariance(self.parameters, values, x, step.length * factors[step.kind], self.d)
            after, log = _guided(x, jnp.linalg.cholesky(variance), step, noise, white, self.d)
            return slots.at[step.write].set(after), (after, log)

        slots = jnp.broadcast_to(first, (self.slots, *shape))
        _, (states, logs) = jax.lax.scan(advance, slots, (self.steps, z[free:].reshape(steps, -1)))
        history = jnp.concatenate([first[None], states]) - root.origin[None]
        log += logs.sum() - (len(z) - free) * np.log(2 * np.pi) / 2
        return log, history.reshape(steps + 1, -1)


def covariance(
    parameters: Parameters, values: Values, x: Float[Array, "rows columns"], time: Array, d: int
) -> Float[Array, "rows rows"]:
    """That of a step from `x`, whose length times its branch's rate is `time`."""
    flow, points = parameters.process_at(values), x.reshape(-1, d)
    kernel = flow.kernel(points, points)
    kernel = kernel[:, 0, :, 0] if len(x) == len(points) else kernel.reshape(len(x), -1)
    share = _LEAST_SHARE + _SECOND_ORDER * flow.strain_rate() * time
    rough = share * flow.amplitude**2 + values.get("detail", 0.0) ** 2
    return time * (kernel + rough * jnp.eye(len(x)))


def _guided(
    x: Array, factor: Array, step: Step, noise: Array, white: Array, d: int
) -> tuple[Array, Array]:
    """The state after a step, and the step's part of the log density."""
    own, later, (rows, columns), k = step.own, step.later, x.shape, step.own.turns.shape[2]
    z, turn = white[: x.size].reshape(x.shape), None
    if k > 2:
        # In the plane, scale and rotation span a linear space. In 3-D they curve, so the step is
        # taken in the frame of the data.
        turn = _rotation(x.reshape(-1, d), jnp.where(step.freedom > 0, own.centre, later.centre).reshape(-1, d))
        x = (x.reshape(-1, d) @ turn).reshape(x.shape)
        if columns == 1:
            factor = jnp.einsum("pin,ij->pjn", factor.reshape(-1, d, rows), turn).reshape(rows, rows)
    precision = own.precision / noise**2 + later.precision
    pull = own.precision @ (own.centre - x) / noise**2 + later.precision @ (later.centre - x)
    freed = jnp.concatenate([own.freed / noise, later.freed], axis=2)
    root = jnp.linalg.cholesky(jnp.eye(rows) + factor.T @ (precision @ factor), symmetrize_input=False)
    solved = solve_triangular(root, factor.T @ jnp.hstack([pull, freed.reshape(rows, -1)]), lower=True)
    mean, log = solved[:, :columns], -columns * jnp.log(root.diagonal()).sum()
    if k:
        along = solved[:, columns:].reshape(x.size, 2 * k)
        small = jnp.linalg.cholesky(jnp.eye(2 * k) - along.T @ along)
        wanted = jnp.concatenate([own.pose_of(x) / noise, later.pose_of(x)]) + mean.ravel() @ along
        pose = solve_triangular(small, wanted, lower=True) + white[x.size :]
        pose = solve_triangular(small, pose, lower=True, trans=1)
        mean += (along @ pose).reshape(x.shape)
    w = solve_triangular(root, mean + z, lower=True, trans=1)
    after = x + factor @ w
    log += _log_seen(own, step.freedom, after, noise) - jnp.sum(w**2) / 2
    if k:
        # Given the state, the extra variables are standard normal about its pose.
        miss = pose - jnp.concatenate([own.pose_of(after) / noise, later.pose_of(after)])
        log -= miss @ miss / 2 + jnp.log(small.diagonal()).sum()
    return after if turn is None else (after.reshape(-1, d) @ turn.T).reshape(x.shape), log


def _log_seen(own: Pull, freedom: Array, x: Array, noise: Array) -> Array:
    """The log density of a node's mean specimen, or of its shape if it has no pose.

    A larger state has less noise for its size, which a power of its scale accounts for.
    """
    miss, log = x - own.centre, -freedom * jnp.log(2 * np.pi * noise**2) / 2
    if own.turns.shape[2]:
        fitted = own.centre + own.turns @ own.pose_of(x)
        sizes = [jnp.sum(y * (own.precision @ y)) + (freedom == 0) for y in (fitted, own.centre)]
        miss, log = x - fitted, log + freedom * jnp.log(sizes[0] / sizes[1]) / 2
    return log - jnp.sum(miss * (own.precision @ miss)) / (2 * noise**2)


def _rotation(points: Array, onto: Array) -> Float[Array, "3 3"]:
    """Nearly the best rotation, smoothly: a Newton step from the identity, and Cayley's map."""
    products = (points - points.mean(axis=0, keepdims=True)).T @ onto
    twist = (products - products.T)[(1, 2, 0), (2, 0, 1)]
    inertia = jnp.trace(products) * jnp.eye(3) - (products + products.T) / 2
    x, y, z = jnp.linalg.solve(inertia, twist) / 2
    cross = jnp.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
    return jnp.eye(3) + 2 * (cross + cross @ cross) / (1 + x * x + y * y + z * z)


def _own_message(seen: Observations, node: int, origin: np.ndarray) -> np.ndarray:
    """About `x - origin`, for a unit noise, with any shift freed."""
    counts, means = (part[node].reshape(origin.shape) for part in seen.pooled[:2])
    root = np.diag(weights := np.sqrt(counts[:, 0]))
    if seen.reference is not None:
        axes = seen.d // origin.shape[1]
        shifts = poses.orthonormal(weights[:, None] * np.tile(np.eye(axes), (len(root) // axes, 1)))
        root = root - shifts @ shifts.T @ root
    return np.hstack([root, root @ (means - origin)])


def _log_chart(seen: Observations) -> float:
    """From the density of each shape in its own tangent plane to that in the common one."""
    if seen.reference is None:
        return 0.0
    total = 0.0
    for counts, means in zip(*seen.pooled[:2], strict=True):
        if (points := counts.reshape(-1, seen.d)[:, 0] > 0).any():
            shapes = means.reshape(-1, seen.d), seen.reference
            own, common = (poses.orthonormal(poses.tangents(x[points])) for x in shapes)
            cosines = np.linalg.svd(own.T @ common, compute_uv=False)
            total += np.log(cosines[cosines > 1e-9]).sum()
    return float(total)


def _means(parameters: Parameters, scores: Array, states: Array, times: Array, d: int) -> Array:
    values = parameters.at(scores, jnp)

    def mean(step: tuple[Array, Array]) -> Array:
        return jax.vmap(lambda x: covariance(parameters, values, x, step[1], d))(step[0]).mean(0)

    return jax.lax.map(mean, (states.swapaxes(0, 1), times))


_mean_covariances = compiled(_means, "d")
