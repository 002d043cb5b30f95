"""Mapped Gaussian fields: nonlinear processes whose bridges are known at every resolution.

`U(t, s) = Σ_k e_k(s) B_k(τ(t))` for standard Brownian motions `B_k` and a clock `τ`, and
`X = φ(U, s)` for an invertible `φ`. With `v = Σ_k e_k²`, Itô's formula gives `f = τ' φ'' v / 2`,
the noise `√τ' φ' dU`, and `G = τ' (φ'' v - φ' U / τ)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

import doobridge as db


@dataclass(frozen=True)
class MappedField:
    domain: db.Domain
    modes: Callable  # s (*grid, coordinates) -> e (*grid, k)
    forward: Callable  # (u, s) -> x
    inverse: Callable  # (x, s) -> u
    d: int = 1
    duration: float = 1.0
    clock: Callable = field(default=lambda t: t)

    def _terms(self, t, x, s):
        u, ones = self.inverse(x, s), jnp.ones_like(x)

        def slope(u):
            return jax.jvp(lambda u: self.forward(u, s), (u,), (ones,))[1]

        first, second = jax.jvp(slope, (u,), (ones,))
        variance = jnp.sum(self.modes(s) ** 2, axis=-1, keepdims=True)
        return u, first, second * variance, jax.grad(self.clock)(t)

    def process(self):
        def drift(t, x, s):
            _, _, bend, speed = self._terms(t, x, s)
            return speed * bend / 2

        def noise(t, x, s, dw):
            _, slope, _, speed = self._terms(t, x, s)
            return jnp.sqrt(speed) * slope * (self.modes(s) @ dw)

        return db.SDE(drift, noise, (self.basis(8).shape[-1], self.d))

    def exact_drift(self, t, x):
        u, slope, bend, speed = self._terms(t, x, self.coordinates(x.shape[:-1]))
        return speed * (bend - slope * u / self.clock(t))

    def coordinates(self, points):
        return jnp.asarray(self.domain.coordinates(points))

    def basis(self, points):
        return np.asarray(self.modes(self.coordinates(points)))

    def state(self, u):
        return self.forward(jnp.asarray(u), self.coordinates(u.shape[:-1]))

    def start(self, points):
        return self.state(np.zeros((*self.domain.grid_shape(points), self.d)))

    def draw(self, t, points, n, random):
        """`n` exact states at time `t`."""
        basis = self.basis(points)
        motions = random.normal(size=(n, basis.shape[-1], self.d)) * np.sqrt(self.clock(t))
        return jax.vmap(self.state)(np.einsum("...k,nkd->n...d", basis, motions))

    def straight_line(self, t, x):
        return -(x - self.start(x.shape[:-1])) / t

    def drift_error(self, drift, points=128, n=256):
        """The relative error of `drift(t, x)`, pooled over states at ten times."""
        random, error, size = np.random.default_rng(0), 0.0, 0.0
        exact, learned = (jax.jit(jax.vmap(g, (None, 0))) for g in (self.exact_drift, drift))
        for t in np.arange(1, 11) / 10 * self.duration:
            states = self.draw(t, points, n, random)
            truth = np.asarray(exact(t, states), float)
            error += np.sum((learned(t, states) - truth) ** 2)
            size += np.sum(truth**2)
        return float(np.sqrt(error / size))

    def bridge_errors(self, model, final_u, n):
        """At half time: the RMS error of the mean of `U` in deviations, and of its spread."""
        points, half = final_u.shape[:-1], self.duration / 2
        halfway = model.sample(self.state(final_u), n=n, seed=1, times=[half]).values[:, 0]
        u = np.asarray(jax.vmap(self.inverse, (0, None))(halfway, self.coordinates(points)))
        share = self.clock(half) / self.clock(self.duration)
        variance = np.sum(self.basis(points) ** 2, axis=-1, keepdims=True)
        spread = np.sqrt(variance * self.clock(half) * (1 - share))
        errors = (u.mean(axis=0) - share * final_u) / spread, u.std(axis=0) / spread - 1
        return tuple(float(np.sqrt(np.mean(error**2))) for error in errors)


def waves(variance, top, falloff):
    """Fourier modes up to `top` on the circle, with that pointwise variance."""
    k = np.arange(top + 1)[None]
    power = np.exp(-(k**2) / falloff)
    size = np.sqrt(variance * power / power.sum())
    return lambda s: jnp.hstack(
        [size * jnp.cos(2 * np.pi * k * s), size * jnp.sin(2 * np.pi * k * s)]
    )


def _wavy(s):
    return 1 + 0.3 * jnp.sin(2 * np.pi * s)


def _outline(s):
    return jnp.hstack([2 * jnp.cos(2 * np.pi * s), jnp.sin(2 * np.pi * s)])


def _bumps(s):
    return 0.04 * jnp.exp(-(((s - np.linspace(0, 10, 6)[None]) / 2.5) ** 2))


GEOMETRIC = MappedField(
    db.Circle(),
    waves(0.25, 3, 4),
    lambda u, s: _wavy(s) * jnp.exp(u),
    lambda x, s: jnp.log(x / _wavy(s)),
)

# name: (field, points of the start, points of the evaluation)
OTHERS = {
    "sinh, in thousands, over 40 time units": (
        MappedField(
            db.Circle(),
            waves(0.012, 4, 8),
            lambda u, s: 5e4 + 3e3 * jnp.sinh(u + 0.7 * jnp.cos(2 * np.pi * s)),
            lambda x, s: jnp.arcsinh((x - 5e4) / 3e3) - 0.7 * jnp.cos(2 * np.pi * s),
            duration=40.0,
        ),
        75,
        75,
    ),
    "logistic, on an interval, in millionths": (
        MappedField(
            db.Interval(0, 10),
            _bumps,
            lambda u, s: 1e-6 * jax.nn.sigmoid(u + s / 5 - 1),
            lambda x, s: jax.scipy.special.logit(x / 1e-6) - s / 5 + 1,
            duration=300.0,
        ),
        33,
        101,
    ),
    "geometric, on the clock t/4 + 4t³/3": (
        MappedField(
            db.Circle(),
            waves(0.3, 2, 3),
            lambda u, s: (2 + jnp.cos(4 * np.pi * s)) * jnp.exp(u),
            lambda x, s: jnp.log(x / (2 + jnp.cos(4 * np.pi * s))),
            duration=0.8,
            clock=lambda t: t / 4 + 4 * t**3 / 3,
        ),
        48,
        96,
    ),
    "a plane curve, on a seasonal clock": (
        MappedField(
            db.Circle(),
            waves(0.05, 3, 5),
            lambda u, s: _outline(s) + jnp.expm1(u),
            lambda x, s: jnp.log1p(x - _outline(s)),
            d=2,
            duration=3.0,
            clock=lambda t: t + 0.08 * jnp.sin(2 * np.pi * t),
        ),
        64,
        64,
    ),
    "nearly linear": (
        MappedField(
            db.Circle(),
            waves(0.02, 3, 4),
            lambda u, s: _wavy(s) * jnp.exp(u),
            lambda x, s: jnp.log(x / _wavy(s)),
        ),
        21,
        63,
    ),
}


def plane_waves(variance, top, falloff, periods=(1, 1)):
    """Waves in every direction up to the wave number `top`, with that pointwise variance."""
    k = np.array([(i, j) for i in range(-top, top + 1) for j in range(top + 1) if j or i >= 0])
    power = np.exp(-np.sum(k**2, axis=1) / falloff)
    size = np.sqrt(variance * power / power.sum())[None, None]

    def modes(s):
        angles = s @ (2 * np.pi * k / periods).T
        return jnp.dstack([size * jnp.cos(angles), size * jnp.sin(angles)])

    return modes


def _caps(s):
    """Smooth bumps round twelve directions, two of which are near the poles."""
    height, turn = np.linspace(-0.95, 0.95, 12), 2.4 * np.arange(12)
    flat = np.sqrt(1 - height**2)
    return 0.45 * jnp.exp(
        2.5 * (s @ np.stack([flat * np.cos(turn), flat * np.sin(turn), height]) - 1)
    )


def _hills(s):
    return 1.5 + 0.4 * jnp.sin(2 * np.pi * s[..., :1]) * jnp.cos(2 * np.pi * s[..., 1:])


# name: (field, grid of the start)
SURFACES = {
    "geometric, on the torus": (
        MappedField(
            db.Torus(),
            plane_waves(0.25, 2, 3),
            lambda u, s: _hills(s) * jnp.exp(u),
            lambda x, s: jnp.log(x / _hills(s)),
        ),
        (48, 48),
    ),
    "sinh, on a 3 × 2 rectangle": (
        MappedField(
            db.Rectangle((0, 3), (-1, 1)),
            plane_waves(0.25, 2, 3, periods=(4.7, 3.1)),
            lambda u, s: 40 * jnp.sinh(u + s[..., :1] * s[..., 1:] / 3),
            lambda x, s: jnp.arcsinh(x / 40) - s[..., :1] * s[..., 1:] / 3,
            duration=2.0,
        ),
        (49, 33),
    ),
    "geometric, on the sphere": (
        MappedField(
            db.Sphere(),
            _caps,
            lambda u, s: (2 + s[..., :1] * s[..., 2:]) * jnp.exp(u),
            lambda x, s: jnp.log(x / (2 + s[..., :1] * s[..., 2:])),
        ),
        (24, 48),
    ),
}
