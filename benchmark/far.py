"""Targets far beyond the typical ends, against exact answers and landmark geodesics."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC
from benchmark.table import heading, row
from benchmark.timing import timed


def geodesic(start, momentum, length, times):
    """Shoot Hamilton's equations for landmarks. Points beyond the momenta ride along."""
    count = len(momentum)

    def slope(t, state):
        points, p = np.split(state.reshape(-1, 2), [len(start)])
        gaps = points[:, None] - points[:count]
        kernel = np.exp(-np.sum(gaps**2, axis=2) / (2 * length**2))
        force = np.einsum("ij,ijk->ik", kernel[:count] * (p @ p.T), gaps[:count]) / length**2
        return np.vstack([kernel @ p, force]).ravel()

    path = solve_ivp(slope, (0, 1), np.vstack([start, momentum]).ravel(), t_eval=times, rtol=1e-8)
    return path.y.T.reshape(len(times), -1, 2)[:, : len(start)]


def whirl(points=128, turn=1.0):
    """The geodesic from an ellipse with a rotating momentum, at times 0, 1/2 and 1."""
    start = ellipse(points)
    momentum = turn * 5 / points * start[:, ::-1] * [-1, 1]
    return geodesic(start, momentum, 0.8, [0, 0.5, 1])


def cubic_bridge(target, time):
    """The mean and deviation of `dX = -X³ dt + dW` from 0, by its generator on a fine grid."""
    x, h = np.linspace(-3, 5, 801, retstep=True)
    coupling = np.full(len(x) - 1, 0.5 / h**2)
    # The generator is similar to a Schrödinger operator, and the similarity cancels in a bridge.
    operator = np.diag(-1 / h**2 - (x**6 - 3 * x**2) / 2) + np.diag(coupling, 1)
    rates, modes = np.linalg.eigh(operator, UPLO="U")

    def kernel(end, t):
        return modes @ (np.exp(rates * t) * modes[np.abs(x - end).argmin()])

    density = np.maximum(kernel(0, time) * kernel(target, 1 - time), 0)
    mean = np.average(x, weights=density)
    return mean, np.sqrt(np.average((x - mean) ** 2, weights=density))


def cubic():
    return db.SDE(lambda t, x, s: -(x**3), lambda t, x, s, dw: dw)


def far(options):
    heading("Far targets", "problem", "method", "error of the mean", "of the spread", "yardsticks")
    final = 3 * np.cos(2 * np.pi * db.Circle().coordinates(128))
    start, middle, target = whirl()

    def field_errors(model):
        mean, spread = GEOMETRIC.bridge_errors(model, final, n=4096)
        return f"{mean:.2f} sd", f"{spread:.1%}"

    def cubic_errors(model):
        x, (mean, sd) = model.sample([[2.5]], n=20_000, times=[0.8]).values, cubic_bridge(2.5, 0.8)
        return f"{abs(x.mean() - mean) / sd:.2f} sd", f"{abs(x.std() / sd - 1):.1%}"

    def whirl_errors(model):
        half = model.sample(target, n=2000, times=[0.5]).values[:, 0]
        line, ours = (np.linalg.norm(x - middle) for x in ((start + target) / 2, half.mean(axis=0)))
        spread = np.sqrt(half.var(axis=0).mean()) / laplace_spread(0.05) - 1
        return f"{ours / line:.1%} of the straight line's", f"{abs(spread):.1%}"

    field = GEOMETRIC.process(), GEOMETRIC.start(16), GEOMETRIC.state(final), db.Circle()
    problems = {
        "geometric field": (*field, field_errors),
        "cubic drift, 0 → 2.5": (cubic(), [[0.0]], [[2.5]], db.Points(), cubic_errors),
        "Kunita whirl": (db.KunitaFlow(0.05, 0.8), start, target, db.Circle(), whirl_errors),
    }
    for name, (process, first, last, domain, errors) in problems.items():
        for method, far_targets in (("typical training alone", False), ("doobridge", True)):
            where = {"domain": domain, "target": last, "far_targets": far_targets}
            model, cost = timed(db.fit, process, first, **where)
            try:
                row(name, method, *errors(model), f"{cost:.0f}")
            except db.DivergenceError:
                row(name, method, "diverges", "", f"{cost:.0f}")


def laplace_spread(amplitude, points=12, steps=16):
    """The whirl's half-time spread as the noise goes to zero, from the action's Hessian."""
    start = ellipse(points)
    momentum = 5 / points * start[:, ::-1] * [-1, 1]
    path = geodesic(start, momentum, 0.8, np.linspace(0, 1, steps + 1))

    def action(inner):
        states = jnp.concatenate([path[:1], inner, path[-1:]])

        def energy(middle, move):
            kernel = jnp.exp(-jnp.sum((middle[:, None] - middle[None]) ** 2, axis=2) / (2 * 0.8**2))
            return jnp.sum(move * jnp.linalg.solve(kernel, move)) * steps / 2

        pieces = (states[1:] + states[:-1]) / 2, jnp.diff(states, axis=0)
        return jnp.sum(jax.lax.map(lambda piece: energy(*piece), pieces))

    with jax.enable_x64(True):
        hessian = np.asarray(jax.jit(jax.hessian(action))(path[1:-1])).reshape(path[1:-1].size, -1)
    variance = np.diag(np.linalg.inv(hessian)).reshape(steps - 1, -1)[steps // 2 - 1]
    return amplitude * np.sqrt(variance.mean())
