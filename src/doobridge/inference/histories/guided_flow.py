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

from doobridge.guides import filter as messages
from doobridge.inference.histories import poses
from doobridge.inference.histories.kalman import free_directions
from doobridge.inference.histories.observations import Observations, Within
from doobridge.inference.histories.parameters import Parameters, Values
from doobridge.inference.histories.steps import Steps
from doobridge.numerics.formulas import ratio, spaced
from doobridge.runtime.devices import compiled

# The terms that a step lacks alone move the kernel's faintest modes. Noise at each point stands in
# for the first of them, with this share of the step's variance times that power of its strain.
# Both are fitted to the covariance of finely simulated steps.
_SECOND_ORDER, _THIRD_ORDER, _LEAST_SHARE = 0.02, 0.12, 1e-7
# An exact value is taken to have this share of the data's spread as its noise.
_EXACT = 1e-5
# Messages follow a score linearly for about this many of its deviations.
_FOLLOWED = 4
# The histories over which a step's covariance is averaged.
CLOUD = 20


class Pull(NamedTuple):
    """`exp(-½ rᵀ (precision - V Vᵀ) r)`, for `r = x - centre`, where `V = precision @ turns`."""

    precision: Float[Any, "... rows rows"]
    centre: Float[Any, "... rows columns"]
    turns: Float[Any, "... rows columns k"]
    freed: Float[Any, "... rows columns k"]

    @classmethod
    def of(cls, root: Any, centre: Any, d: int, k: int, xp: Any) -> Self:
        """For a stack of `exp(-‖root (x - centre)‖² / 2)`, with `k` directions freed."""
        precision, shapes = root.mT @ root, centre.reshape(len(centre), -1, d)
        turns = (shapes @ poses.turns(np.eye(d))[None, ..., :k].reshape(1, d, d * k)).reshape(
            *centre.shape, k
        )
        freed = (precision @ turns.reshape(*centre.shape[:2], -1)).reshape(turns.shape)
        pairs: list[Any] = []
        for j in range(k):  # Gram and Schmidt's method, in the metric of the precision
            pair = whole = xp.stack([turns[..., j], freed[..., j]])
            for other in pairs:
                pair = pair - other * _product(other, pair)
            is_held = _product(pair, pair) > 1e-12 * _product(whole, whole)
            pairs.append(pair * is_held / xp.sqrt(xp.where(is_held, _product(pair, pair), 1)))
        return cls(precision, centre, *(xp.stack(pairs, axis=-1) if k else (turns, freed)))

    def rows(self, free: Any, origin: Any) -> Float[Array, "free free+1"]:
        """`[precision | pull]` for the `y` of `x = origin + free y`."""
        columns = jnp.column_stack([free, (self.centre - origin).ravel()])
        freed = self.freed.reshape(self.centre.size, -1)
        pulled = (self.precision @ columns.reshape(len(origin), -1)).reshape(columns.shape)
        return free.T @ (pulled - freed @ (freed.T @ columns))

    def pose_of(self, x: Array) -> Float[Array, " k"]:
        return jnp.tensordot(x - self.centre, self.freed)


class Step(NamedTuple):
    """`own` is the specimens at its end, for a unit noise. They have `freedom` free values.

    `later_freedom` is the most that those of any later node have.
    """

    read: Any
    write: Any
    length: Any
    kind: Any
    freedom: Any
    later_freedom: Any
    own: Pull


class Aim(NamedTuple):
    """The product of a step's two messages: `exp(pullᵀ x - xᵀ precision x / 2 + ‖pose_of(x)‖² /
    2)`.

    `frame` is a shape in the pose of the data.
    """

    precision: Float[Array, "... rows rows"]
    pull: Float[Array, "... rows columns"]
    freed: Float[Array, "... rows columns k"]
    pose: Float[Array, "... k"]
    frame: Float[Array, "... rows columns"]
    freedoms: Float[Array, "... 2"]

    @classmethod
    def of(cls, steps: Step, later: Pull, noise: Array) -> Self:
        own = steps.own._replace(
            precision=steps.own.precision / noise**2, freed=steps.own.freed / noise
        )
        poses = [jnp.sum(x.centre[..., None] * x.freed, axis=(1, 2)) for x in (own, later)]
        return cls(
            own.precision + later.precision,
            own.precision @ own.centre + later.precision @ later.centre,
            jnp.concatenate([own.freed, later.freed], axis=3),
            jnp.hstack(poses),
            jnp.where(steps.freedom[:, None, None] > 0, own.centre, later.centre),
            jnp.stack([steps.freedom, steps.later_freedom], axis=1),
        )

    def pose_of(self, x: Array) -> Float[Array, " k"]:
        return jnp.tensordot(x, self.freed) - self.pose

    def swelling(self, x: Array) -> Float[Array, "rows columns"]:
        """The gradient of `freedom log scale`, for each message.

        A Gaussian alone would shrink every step, since a smaller shape misses the data by less.
        """
        poses = jnp.tensordot(x, self.freed).reshape(2, -1)
        gains = ratio(self.freedoms, jnp.sum(poses**2, axis=1), 0.0, jnp)
        return jnp.sum(self.freed * (gains[:, None] * poses).reshape(1, 1, -1), axis=2)


class Move(NamedTuple):
    """A step's `end` in the frame of the data, its noise `w`, and its extra variables.

    The guide's Jacobian is triangular, with the inverses of `narrowing` on its diagonal.
    """

    end: Float[Array, "rows columns"]
    w: Float[Array, "rows columns"]
    pose: Float[Array, " k"]
    narrowing: Float[Array, " values+k"]


class Messages(NamedTuple):
    """What later data say of each row, at the scores `anchor`, and its change with each score.

    Messages that follow the parameters keep the innovations nearly independent of them.
    """

    roots: Float[Any, "1+k steps+1 rows rows"]
    centres: Float[Any, "1+k steps+1 rows columns"]
    anchor: Float[Any, " k"]
    widths: Float[Any, " k"]

    def at(self, scores: Array) -> tuple[Array, Array]:
        shares = _FOLLOWED * jnp.tanh((scores - self.anchor) / (_FOLLOWED * self.widths))
        root, centre = (sum((s * x[j] for j, s in enumerate(shares, 1)), x[0]) for x in self[:2])
        return root, centre


@final
class GuidedFlow(eqx.Module):
    """The root is `origin + free y`, and `first` its specimens. Histories are measured from
    `origin`.
    """

    parameters: Parameters
    steps: Step
    later: Messages
    origin: Float[np.ndarray, "rows columns"]
    free: Float[np.ndarray, "values free"]
    first: tuple[Pull, Any]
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
        draws: Float[np.ndarray, "draws k"],
        widths: Float[np.ndarray, " k"],
        cloud: Float[np.ndarray, "draws rows values"],
    ) -> Self:
        """The messages take each step's covariance as its mean over a `cloud` of histories.

        `draws` are their scores, and `widths` the scores' standard deviations, roughly. Aligned
        data tell the length only in relation to the history's size, so the cloud grows with the
        scores as the draws do. Otherwise chains take three times as long.
        """
        origin, count = seen.origin.reshape(-1, columns), len(steps.nodes)
        lengths = (seen.lengths / np.maximum(steps.counts, 1))[steps.nodes]
        kinds, least = seen.classes[steps.nodes], _EXACT * seen.spread * parameters.is_exact
        shapes = (seen.origin + cloud[:, steps.sources]).reshape(len(cloud), count, -1, seen.d)
        scores, growth = draws.mean(axis=0), _growth(draws / widths, shapes) / widths
        shapes = shapes[spaced(len(shapes), CLOUD)]
        middles = shapes.mean(axis=2, keepdims=True)
        own, freedoms = (
            np.zeros((count + 1, len(origin), len(origin) + columns)),
            np.zeros(count + 1),
        )
        own[steps.rows] = [_own_message(seen, node, origin) for node in range(len(steps.rows))]
        freedoms[steps.rows], ahead = seen.freedoms, np.zeros(count + 1)
        for i, source in reversed(list(enumerate(steps.sources, 1))):
            ahead[source] = max(ahead[source], ahead[i], freedoms[i])

        def later(move: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, found = parameters.at(scores + move), np.zeros_like(own)
            points = middles + np.exp(growth @ move) * (shapes - middles)
            points = points.reshape(len(points), count, *origin.shape)
            times = lengths * seen.factors(values)[kinds]
            reaches = np.linalg.cholesky(
                _mean_covariances(parameters, scores + move, points, times, seen.d)
            )
            for i in reversed(range(count)):
                message, source = found[i + 1], steps.sources[i]
                if freedoms[i + 1]:
                    message = messages.joined(own[i + 1] / (values["noise"] + least), message)[0]
                message = messages.before(message, np.eye(len(origin)), 0 * origin, reaches[i])[0]
                found[source] = (
                    messages.joined(found[source], message)[0] if found[source].any() else message
                )
            return _symmetric(found, origin)

        found = [later(0 * scores)]
        for move in np.diag(widths):
            found.append(jax.tree.map(lambda a, b: (a - b) / 2, later(move), later(-move)))
        k = (seen.reference is not None) * (poses.freedoms(seen.d) - seen.d)
        pulls = Pull.of(*_symmetric(own, origin), seen.d, k, np)
        return cls(
            parameters,
            Step(
                steps.reads,
                steps.writes,
                lengths,
                kinds,
                freedoms[1:],
                ahead[1:],
                Pull(*(x[1:] for x in pulls)),
            ),
            Messages(
                np.array([x[0] for x in found]), np.array([x[1] for x in found]), scores, widths
            ),
            origin,
            free_directions(seen)[:, : seen.size * (seen.root is None)],
            (Pull(*(x[0] for x in pulls)), freedoms[0]),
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
        return self.free.shape[1] + steps * (rows * columns + 2 * k)

    def density(self, scores: Array, z: Array) -> tuple[Array, Float[Array, "rows values"]]:
        values = self.parameters.at(scores, jnp)
        noise, (steps, *shape, k) = values["noise"] + self.least_noise, self.steps.own.turns.shape
        factors = jnp.array([1.0, *(values[name] for name in self.rates)])
        later = Pull.of(*self.later.at(scores), self.d, k, jnp)
        first, log = jnp.asarray(self.origin), self.constant + self.within.log_density(noise, jnp)
        if free := self.free.shape[1]:
            rows = self.first[0].rows(self.free, first) / noise**2
            rows += Pull(*(part[0] for part in later)).rows(self.free, first)
            factor = jnp.linalg.cholesky(rows[:, :-1])
            mean = solve_triangular(factor, rows[:, -1], lower=True)
            first += (self.free @ solve_triangular(factor.T, mean + z[:free])).reshape(shape)
            log -= jnp.log(factor.diagonal()).sum()
        log += _log_seen(*self.first, first, noise)

        def advance(slots: Any, inputs: Any) -> tuple[Any, Any]:
            read, write, time, aim, white = inputs
            x = slots[read]
            variance = covariance(self.parameters, values, x, time, self.d)
            after, move = _guided(x, _cholesky(variance), aim, white, self.d)
            return slots.at[write].set(after), (after, move)

        # Only what waits for the last step is in the loop, where each operation has a fixed cost.
        step, later = self.steps, Pull(*(part[1:] for part in later))
        aims = Aim.of(step, later, noise)
        inputs = step.read, step.write, step.length * factors[step.kind], aims
        _, (states, moves) = jax.lax.scan(
            jax.checkpoint(advance, prevent_cse=False, policy=_is_costly),
            jnp.broadcast_to(first, (self.slots, *shape)),
            (*inputs, z[free:].reshape(steps, -1)),
        )
        log += jax.vmap(_log_seen, (0, 0, 0, None))(step.own, step.freedom, moves.end, noise).sum()
        # Given the state, the extra variables are standard normal about its pose.
        misses = moves.pose - jax.vmap(Aim.pose_of)(aims, moves.end)
        log -= (jnp.sum(moves.w**2) + jnp.sum(misses**2)) / 2 + jnp.log(moves.narrowing).sum()
        history = jnp.concatenate([first[None], states]) - self.origin[None]
        return log - (len(z) - free) * np.log(2 * np.pi) / 2, history.reshape(steps + 1, -1)


def _is_costly(operation: Any, *_: Any, **__: Any) -> bool:
    """What the gradient keeps of each step. The rest is quicker to compute again than to store."""
    return operation.name in ("cholesky", "triangular_solve", "dot_general", "exp")


def covariance(
    parameters: Parameters, values: Values, x: Float[Array, "rows columns"], time: Array, d: int
) -> Float[Array, "rows rows"]:
    """That of a step from `x`, whose length times its branch's rate is `time`.

    It is the mean of the kernel `k` along the step. For a Gaussian one, at a squared distance of
    `r` lengths, Itô's formula gives `k (1 + strain (1 - k) (r - d) / 2)`. With the first term
    alone, an inferred length would be 2% to 5% too short.
    """
    flow, points = parameters.process_at(values), x.reshape(-1, d)
    # Steps are short at the likely parameters. At others, this keeps the expansion bounded.
    strain = 1 - 1 / (1 + flow.strain_rate() * time)
    if flow.is_gaussian:
        r = sum((axis[:, None] - axis[None]) ** 2 for axis in points.T) / flow.length**2
        kernel, share = jnp.exp(-r / 2), _THIRD_ORDER * strain**2
        kernel *= flow.amplitude**2 * (1 + strain / 2 * (1 - kernel) * (r - d))
        kernel = kernel if len(x) == len(points) else jnp.kron(kernel, jnp.eye(d))
    else:
        kernel, share = flow.kernel(points, points), _SECOND_ORDER * strain
        kernel = kernel[:, 0, :, 0] if len(x) == len(points) else kernel.reshape(len(x), -1)
    rough = (_LEAST_SHARE + share) * flow.amplitude**2 + values.get("detail", 0.0) ** 2
    return time * (kernel + rough * jnp.eye(len(x)))


def _guided(x: Array, factor: Array, aim: Aim, white: Array, d: int) -> tuple[Array, Move]:
    """The state after a step whose noise is `factor w`."""
    (rows, columns), k = x.shape, len(aim.pose)
    z, turn, pose = white[: x.size].reshape(x.shape), None, white[x.size :]
    if k > 4:
        # In the plane, scale and rotation span a linear space. In 3-D they curve, so the step is
        # taken in the frame of the data.
        turn = _rotation(x.reshape(-1, d), aim.frame.reshape(-1, d))
        x = (x.reshape(-1, d) @ turn).reshape(x.shape)
        if columns == 1:
            factor = jnp.einsum("pin,ij->pjn", factor.reshape(-1, d, rows), turn).reshape(rows, -1)
    pull = aim.pull - aim.precision @ x + (aim.swelling(x) if k else 0)
    pulls = [aim.precision @ factor, pull, aim.freed.reshape(rows, -1)]
    products = factor.T @ jnp.hstack(pulls)
    root = _cholesky(jnp.eye(rows) + products[:, :rows])
    solved = solve_triangular(root, products[:, rows:], lower=True)
    mean, narrowing = solved[:, :columns], jnp.tile(root.diagonal(), columns)
    if k:
        along = solved[:, columns:].reshape(x.size, k)
        small = _cholesky(jnp.eye(k) - along.T @ along)
        pose += solve_triangular(small, aim.pose_of(x) + mean.ravel() @ along, lower=True)
        pose = solve_triangular(small, pose, lower=True, trans=1)
        mean += (along @ pose).reshape(x.shape)
        narrowing = jnp.concatenate([narrowing, small.diagonal()])
    w = solve_triangular(root, mean + z, lower=True, trans=1)
    end = x + factor @ w
    after = end if turn is None else (end.reshape(-1, d) @ turn.T).reshape(x.shape)
    return after, Move(end, w, pose, narrowing)


def _cholesky(matrix: Array) -> Array:
    return jnp.linalg.cholesky(matrix, symmetrize_input=False)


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


def _product(one: Any, other: Any) -> Any:
    """Of two stacks of `[turn, precision @ turn]`."""
    return (one[:1] * other[1:]).sum(axis=(2, 3), keepdims=True)


def _growth(draws: np.ndarray, shapes: Float[np.ndarray, "draws steps points d"]) -> np.ndarray:
    """The ridge regression of the histories' log size on their standardised scores."""
    squares, draws = shapes.var(axis=2).sum(axis=2).mean(axis=1), draws - draws.mean(axis=0)
    logs = np.log(ratio(squares, squares.mean(), 1.0)) / 2
    return np.linalg.solve(draws.T @ draws + np.eye(draws.shape[1]), logs @ draws)


def _symmetric(found: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The symmetric roots and the centres of messages about `x - origin`, which vary smoothly."""
    left, sizes, right = np.linalg.svd(found[..., : len(origin)])
    inverse = ratio(1, sizes * (sizes > 1e-9 * sizes[:, :1]))[..., None]
    return right.mT @ (sizes[..., None] * right), origin + right.mT @ (
        inverse * left.mT @ found[..., len(origin) :]
    )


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
