"""The problems. Each drift and noise takes `(..., d)` states from NumPy or from JAX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from benchmark.textbook.references import Density, FreePaths, Lattice, Linear, WeightedPaths

UNSEEN, POSITIVE = np.nan, (0.0, np.inf)


class Route(NamedTuple):
    """The paths with `component` above `level` at that `share` of the duration."""

    component: int
    level: float = 0.0
    share: float = 0.5


@dataclass(frozen=True)
class Problem:
    """`dX = drift(t, X) dt + noise(t, X, dW)`, with `sources` Brownian motions, by default `d`.

    `target` is seen with Gaussian `error`. No path may leave `space`, a `(low, high)` of which the
    sampler is told only if the problem is `bounded`. `method` makes the reference.
    """

    name: str
    drift: Callable
    noise: Callable
    duration: float
    start: tuple
    target: tuple | None
    method: Callable
    error: float = 0.0
    sources: int | None = None
    space: tuple | None = None
    bounded: bool = False
    routes: tuple = ()

    @property
    def seen(self):
        return ~np.isnan(self.target)


def _xp(x):
    return x.__array_namespace__()


def _parts(x):
    return [x[..., k] for k in range(x.shape[-1])]


def _joined(*parts):
    xp = _xp(parts[-1])
    return xp.stack(xp.broadcast_arrays(*parts), axis=-1)


def _field(function):
    """A drift from a function of the components."""
    return lambda t, x: _joined(*function(*_parts(x)))


def _additive(*sizes):
    return lambda t, x, dw: dw * np.array(sizes, ndmin=dw.ndim)


def _root(x):
    return _xp(x).sqrt(_xp(x).maximum(x, 0))


@_field
def _channels(x, y):
    ring = 8 * (x * x + y * y - 1)
    return -ring * x, -ring * y - 2 * y - 0.04


@_field
def _mueller_brown(x, y):
    terms = (
        (-200, -1, 0, -10, 1, 0),
        (-100, -1, 0, -10, 0, 0.5),
        (-170, -6.5, 11, -6.5, -0.5, 1.5),
        (15, 0.7, 0.6, 0.7, -1, 1),
    )
    along_x = along_y = 0
    for height, a, b, c, p, q in terms:
        u, v = x - p, y - q
        energy = height * _xp(x).exp(a * u * u + b * u * v + c * v * v)
        along_x -= energy * (2 * a * u + b * v)
        along_y -= energy * (b * u + 2 * c * v)
    return along_x, along_y


@_field
def _cell(x, y):
    on_x, on_y = (z**4 / (2**-4 + z**4) for z in (x, y))
    return on_x + 1 - on_y - x, on_y + 1 - on_x - y


def _cir(name, rate, mean, size, duration, start, target, root=_root, **rest):
    def log_density(t, x, y):
        scale = 4 * rate / (size**2 * -np.expm1(-rate * t))
        freedom, centre = 4 * rate * mean / size**2, scale * x * np.exp(-rate * t)
        return np.log(scale) + stats.ncx2.logpdf(scale * y, freedom, centre)

    return Problem(
        name,
        lambda t, x: rate * (mean - x),
        lambda t, x, dw: size * root(x) * dw,
        *(duration, (start,), (target,), Density(log_density, (1e-16, 100 * mean))),
        space=POSITIVE,
        **rest,
    )


_FITZHUGH = Problem(
    "fitzhugh_nagumo",
    _field(lambda x, y: ((x - y - x * x * x) / 0.1, 1.5 * x - y + 0.8)),
    _additive(0, 0.3),
    *(2, (-0.5, -0.6), None, FreePaths()),
    sources=1,
)
_LORENZ = Problem(
    "lorenz_short",
    _field(lambda x, y, z: (10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z)),
    _additive(3),
    *(0.5, (1.5, -1.5, 25), None, FreePaths()),
)

CLASSIC = (
    Problem(
        "well",
        lambda t, x: 4 * x * (1 - x * x),
        _additive(1),
        *(4, (-1,), (1,), Lattice(((-2.4, 2.4),))),
    ),
    Problem(
        "long_well",
        lambda t, x: x - x**3,
        _additive(0.3),
        *(20, (-1,), (1,), Lattice(((-2, 2),), 600)),
    ),
    Problem(
        "tame_well",
        lambda t, x: _xp(x).tanh(3 * x) - x,
        _additive(0.3),
        *(20, (-1,), (1,), Lattice(((-2.4, 2.4),), 720)),
    ),
    Problem(
        "sine",
        lambda t, x: -_xp(x).sin(x),
        _additive(0.7),
        *(10, (0,), (4 * np.pi,), Lattice(((-2 * np.pi, 6 * np.pi),), 1600)),
    ),
    Problem(
        "two_channels",
        _channels,
        _additive(0.4),
        *(4, (-1, 0), (1, 0), Lattice(((-1.5, 1.5), (-1.5, 1.5)), 180)),
        routes=(Route(1),),
    ),
    Problem(
        "mueller_brown",
        _mueller_brown,
        _additive(5),
        *(0.0275, (-0.55828, 1.44169), (0.62361, 0.02805)),
        Lattice(((-1.6, 1.2), (-0.5, 2.2)), 180),
    ),
    Problem(
        "geometric",
        lambda t, x: 0 * x,
        lambda t, x, dw: x * dw,
        *(1, (1,), (0.01,)),
        Density(lambda t, x, y: stats.lognorm.logpdf(y, t**0.5, 0, x / np.exp(t / 2)), (1e-5, 50)),
        space=POSITIVE,
    ),
    _cir("cir", 2, 0.1, 0.5, 1, 0.1, 0.01, root=lambda x: _xp(x).sqrt(x)),
    _cir("cir_clipped", 2, 0.1, 0.5, 1, 0.1, 0.01),
    Problem(
        "wright_fisher",
        lambda t, x: 0.75 * (1 - 2 * x) + 2 * x * (1 - x),
        lambda t, x, dw: _xp(x).sqrt(x * (1 - x)) * dw,
        *(0.5, (0.05,), (0.95,), Lattice(((0, 1),), 600)),
        space=(0, 1),
    ),
    Problem(
        "integrated",
        _field(lambda x, v: (v, 0 * v)),
        _additive(0, 1),
        *(1, (0, 0), (1, 0), Linear()),
        sources=1,
    ),
    _FITZHUGH,
    replace(
        _FITZHUGH,
        name="fitzhugh_usual",
        target=(-1, UNSEEN),
        method=WeightedPaths(100, 400_000, 0.005),
    ),
    replace(
        _FITZHUGH,
        name="fitzhugh_rare",
        target=(1.1, UNSEEN),
        method=WeightedPaths(100, 1_000_000, 0.004, 12),
    ),
    _LORENZ,
    replace(_LORENZ, name="lorenz_long", duration=2, method=FreePaths(4000)),
    Problem(
        "hidden_square",
        _field(lambda x, y: (y * y - x, y - y * y * y)),
        _additive(0.2, 0.6),
        *(2, (0, 0.2), (1, UNSEEN), Lattice(((-0.5, 2), (-2.2, 2.2)), 240)),
        error=0.1,
        routes=(Route(1, share=1.0),),
    ),
    Problem(
        "cell",
        _cell,
        _additive(0.1**0.5),
        *(4, (1, 1), (1.8, UNSEEN), Lattice(((-0.8, 2.8), (-0.9, 2.7)), 200)),
        error=0.01,
        routes=(Route(1, 0.5, 1.0),),
    ),
)


@_field
def _obstacle(x, y):
    push = 12 * _xp(x).exp(-(x * x + (y - 0.1) ** 2) / 0.32)
    return push * x, push * (y - 0.1) - 0.5 * y


@_field
def _limit_cycle(x, y):
    growth = 2 * (1 - x * x - y * y)
    return growth * x - 1.5 * y, growth * y + 1.5 * x


def _predation_noise(t, x, dw):
    (prey, hunters), (birth, meal, death) = _parts(x), _parts(dw)
    eaten = _root(0.0025 * prey * hunters) * meal
    return _joined(_root(0.5 * prey) * birth - eaten, eaten - _root(0.3 * hunters) * death)


def _epidemic_noise(t, x, dw):
    (well, ill), (infection, recovery) = _parts(x), _parts(dw)
    infected = _root(0.0005 * well * ill) * infection
    return _joined(-infected, infected - _root(0.2 * ill) * recovery)


def _heston_noise(t, x, dw):
    size, (own, shared) = _root(x[..., 1]), _parts(dw)
    return _joined(size * (0.51**0.5 * own - 0.7 * shared), 0.3 * size * shared)


def _area_noise(t, x, dw):
    (x, y, _), (dx, dy) = _parts(x), _parts(dw)
    return _joined(dx, dy, (x * dy - y * dx) / 2)


def _lorenz_96(t, x):
    behind, before, ahead = (_xp(x).roll(x, k, axis=-1) for k in (2, 1, -1))
    return (ahead - behind) * before - x + 8


def _bessel_log_density(t, x, y):
    """Of the distance from the origin in the plane, which comes near zero and never arrives."""
    return np.log(y / t * special.i0e(x * y / t)) - (x - y) ** 2 / (2 * t)


OTHERS = (
    Problem(
        "tiny_well",
        lambda t, x: 40 * (x / 2e-3 - (x / 2e-3) ** 3 - 0.15),
        _additive(0.12),
        *(4e-4, (-2e-3,), (1.8e-3,), Lattice(((-4.5e-3, 4.5e-3),))),
    ),
    Problem(
        "distant_well",
        lambda t, x: -0.02 * _xp(x).sin((x - 1000) * np.pi / 10) - 2e-4 * (x - 1010),
        _additive(0.2),
        *(5000, (1000,), (1020,), Lattice(((975, 1045),), 600)),
    ),
    Problem(
        "driven_well",
        lambda t, x: x - x**3 + 0.3 * _xp(x).sin(2 * np.pi * t / 6),
        _additive(0.35),
        *(12, (-1,), (1,), Lattice(((-2.2, 2.2),), slices=400)),
        routes=(Route(0),),
    ),
    Problem(
        "triple_well",
        lambda t, x: -0.5 * x * (x * x - 1) * (x * x - 4),
        _additive(0.7),
        *(6, (-2,), (2,), Lattice(((-2.9, 2.9),), 600)),
        routes=(Route(0, -1), Route(0, 1)),
    ),
    Problem(
        "logistic_collapse",
        lambda t, x: 0.8 * x * (1 - x / 500),
        lambda t, x, dw: 0.35 * x * dw,
        *(6, (450,), (60,), Lattice(((0, 1400),), 700)),
        space=POSITIVE,
    ),
    Problem(
        "obstacle",
        _obstacle,
        _additive(0.6),
        *(2, (-1.5, 0), (1.5, 0), Lattice(((-2.8, 2.8), (-2.4, 2.4)), 180)),
        routes=(Route(1, 0.1),),
    ),
    Problem(
        "maier_stein",
        _field(lambda x, y: (x - x**3 - 10 * x * y * y, -(1 + x * x) * y)),
        _additive(0.3),
        *(5, (-1, 0), (1, 0), Lattice(((-1.6, 1.6), (-1, 1)), 160)),
        routes=(Route(1),),
    ),
    Problem(
        "limit_cycle",
        _limit_cycle,
        _additive(0.5),
        *(3, (1, 0), (0, 1), Lattice(((-1.8, 1.8), (-1.8, 1.8)), 180)),
        routes=(Route(0),),
    ),
    Problem(
        "bessel",
        lambda t, x: 0.5 / x,
        _additive(1),
        *(3, (0.5,), (0.2,), Density(_bessel_log_density, (1e-6, 12))),
        space=POSITIVE,
    ),
    Problem(
        "jacobi",
        lambda t, x: 1.2 * (0.2 - x),
        lambda t, x, dw: 0.8 * _root(1 - x * x) * dw,
        *(2, (0.8,), (-0.9,), Lattice(((-1, 1),))),
        space=(-1, 1),
        bounded=True,
    ),
    _cir("cir_touching", 1, 0.04, 0.4, 2, 0.05, 0.02, bounded=True),
    Problem(
        "reflected",
        lambda t, x: 0 * x - 0.5,
        _additive(1),
        *(1.5, (2.2,), (2.1,), Lattice(((2, 3.5),), 240)),
        space=(2, 3.5),
        bounded=True,
    ),
    Problem(
        "twice_integrated",
        _field(lambda x, v, a: (v, a, 0 * a)),
        _additive(0, 0, 2),
        *(3, (0, 1, 0), (-2, 0, 1), Linear()),
        sources=1,
    ),
    Problem(
        "stiff_spiral",
        _field(lambda x, y, z: (-0.3 * x - 9 * y, 9 * x - 0.3 * y, 150 * (x - z))),
        lambda t, x, dw: dw @ np.array([[1, 0.8, 0.5], [0, 0.3, 0], [0, 0, 2]]),
        *(2, (1, 0, 1), (-3, 2, -2.8), Linear()),
    ),
    Problem(
        "van_der_pol",
        _field(lambda x, v: (v, 2 * (1 - x * x) * v - x)),
        _additive(0, 0.8),
        *(6, (0.5, 0), None, FreePaths()),
        sources=1,
    ),
    Problem(
        "underdamped_well",
        _field(lambda x, v: (v, 2 * x * (1 - x * x) - 0.7 * v)),
        _additive(0, 0.7),
        *(6, (-1, 0), (1, UNSEEN), WeightedPaths(100, 400_000)),
        error=0.1,
        sources=1,
        routes=(Route(0),),
    ),
    Problem(
        "pendulum",
        _field(lambda x, v: (v, -9.8 * _xp(x).sin(x) - 0.2 * v)),
        _additive(0, 1),
        *(2.5, (2.6, 0), None, FreePaths()),
        sources=1,
    ),
    Problem(
        "lotka_volterra",
        _field(lambda x, y: (0.5 * x - 0.0025 * x * y, 0.0025 * x * y - 0.3 * y)),
        _predation_noise,
        *(10, (71, 79), None, FreePaths()),
        sources=3,
        space=POSITIVE,
        bounded=True,
    ),
    Problem(
        "epidemic",
        _field(lambda s, i: (-0.0005 * s * i, 0.0005 * s * i - 0.2 * i)),
        _epidemic_noise,
        *(20, (980, 20), (UNSEEN, 150), WeightedPaths(n=100_000)),
        error=5,
        space=POSITIVE,
        bounded=True,
    ),
    Problem(
        "heston",
        _field(lambda x, v: (0.03 - v / 2, 2 * (0.04 - v))),
        _heston_noise,
        *(1, (4.6, 0.04), (4.25, UNSEEN), WeightedPaths()),
        error=0.04,
        space=((-np.inf, 0), (np.inf, np.inf)),
    ),
    Problem(
        "levy_area",
        lambda t, x: 0 * x,
        _area_noise,
        *(1, (0, 0, 0), None, FreePaths()),
        sources=2,
    ),
    Problem(
        "lorenz_96",
        _lorenz_96,
        _additive(1.5),
        *(1, (2, 6, -1, 0.5, 4, 3), None, FreePaths(1000)),
    ),
)

PROBLEMS = {problem.name: problem for problem in (*CLASSIC, *OTHERS)}
