"""Stiff equations: the heat bridge against its closed form, and Allen-Cahn against a sampler."""

import numpy as np
from matplotlib.figure import Figure

import doobridge as db
from benchmark.table import heading, row
from benchmark.timing import Measured


def heat_law(process, start, target, t, duration):
    """The mean and the pointwise deviation of the bridge, on the circle or the torus."""
    axes = range(start.ndim - 1)
    waves = np.meshgrid(*(np.fft.fftfreq(m, 1 / m) for m in start.shape[:-1]), indexing="ij")
    squares = sum((2 * np.pi * k) ** 2 for k in waves)[..., None]
    rate = np.maximum(process.diffusivity * squares, 1e-9)

    def share(time):
        """`sinh(rate time) / sinh(rate duration)`, which must not overflow."""
        fall = np.expm1(-2 * rate * time) / np.expm1(-2 * rate * duration)
        return np.exp(rate * (time - duration)) * fall

    first, last = (np.fft.fftn(x, axes=axes) for x in (start, target))
    mean = np.fft.ifftn(first * share(duration - t) + last * share(t), axes=axes).real
    power = np.exp(-squares * process.length**2 / 2)
    before, after, both = (-np.expm1(-2 * rate * x) for x in (t, duration - t, duration))
    variance = np.sum(power * before * after / (2 * rate * both)) / power.sum()
    return mean, process.amplitude * np.sqrt(variance)


def heat_ends(domain, grid):
    """A start with corners, and a smooth target that lies far out."""
    s = domain.coordinates(grid)
    start = np.prod(np.abs(s - 0.4) < 0.25, axis=-1, keepdims=True).astype(float)
    return start, np.cos(2 * np.pi * s.sum(axis=-1, keepdims=True)) + np.sin(4 * np.pi * s[..., :1])


def heat_errors(model, target, n, t, truth=None):
    """The share of the straight line's error in the mean that is left, and the spread's error."""
    start, duration = model.domain.interpolate(model.start, target.shape[:-1]), model.duration
    states = model.sample(target, n=n, times=[t]).values[:, 0]
    mean, spread = heat_law(truth or model.process, start, target, t, duration)
    line = start + (target - start) * t / duration
    left = np.linalg.norm(states.mean(axis=0) - mean) / np.linalg.norm(line - mean)
    return left, np.sqrt(states.var(axis=0, ddof=1).mean()) / spread - 1


def transition_by_sampler(process, points, duration, steps, chains=128, rounds=600):
    """Paths from -1 to +1 on the circle, by Hamiltonian Monte Carlo on their own density.

    It shares nothing with doobridge: steps are Crank-Nicolson, whose density has a Jacobian, and
    the noise must be invertible, as it is on a few points.
    """
    random, dt = np.random.default_rng(0), duration / steps
    wave, k = np.fft.fft(np.eye(points)), 2 * np.pi * np.fft.fftfreq(points, 1 / points)
    laplacian = (wave.conj() * -(k**2) @ wave).real / points
    gaps = (np.arange(points)[:, None] - np.arange(points))[..., None] / points + np.arange(-3, 4)
    kernel = np.exp(-(gaps**2) / (2 * process.length**2)).sum(axis=2)
    covariance = process.amplitude**2 * dt * kernel / kernel[0, 0]
    precision, root = np.linalg.inv(covariance), np.linalg.cholesky(covariance)
    # The momenta are scaled by the Brownian bridge's covariance, in time and in space.
    inner = np.arange(1, steps)
    in_time = np.linalg.cholesky(np.minimum.outer(inner, inner) - np.outer(inner, inner) / steps)
    line = np.linspace(-1, 1, steps + 1)[:, None] + np.zeros(points)

    def path(white):
        return line + np.pad(in_time @ white @ root.T, [(0, 0), (1, 1), (0, 0)])

    def energy(white):
        x = path(white)
        drift = process.diffusivity * x @ laplacian + x - x * x * x
        surprise = np.diff(x, axis=1) - dt * (drift[:, 1:] + drift[:, :-1]) / 2
        scaled = surprise @ precision
        value = np.sum(scaled * surprise, axis=(1, 2)) / 2 - 1.5 * dt * np.sum(x**2, axis=(1, 2))
        both, x = (scaled[:, 1:] + scaled[:, :-1]) * dt / 2, x[:, 1:-1]
        back = process.diffusivity * both @ laplacian + (1 - 3 * x**2) * both
        return value, in_time.T @ (-np.diff(scaled, axis=1) - back - 3 * dt * x) @ root

    white, size, kept = np.zeros((chains, steps - 1, points)), 0.02, []
    for number in range(rounds):
        speed = random.normal(size=white.shape)
        value, slope = energy(trial := white)
        before = value + np.sum(speed**2, axis=(1, 2)) / 2
        for _ in range(random.integers(10, 30)):
            speed = speed - size / 2 * slope
            value, slope = energy(trial := trial + size * speed)
            speed = speed - size / 2 * slope
        taken = value + np.sum(speed**2, axis=(1, 2)) / 2 - before < random.exponential(size=chains)
        white = np.where(taken[:, None, None], trial, white)
        if number < rounds // 3:
            size *= np.exp(0.3 * (taken.mean() - 0.7))
        elif number % 5 == 0:
            kept.append(path(white))
    return np.concatenate(kept)


def transition_errors(ours, theirs):
    """Over `(n, times, points)`: the worst error of the mean, in deviations, and of the spread."""
    means, spreads = ([f(x, axis=(0, 2)) for x in (ours, theirs)] for f in (np.mean, np.std))
    return np.abs((means[0] - means[1]) / spreads[1]).max(), np.abs(
        spreads[0] / spreads[1] - 1
    ).max()


TRANSITION = db.AllenCahn(diffusivity=0.05, amplitude=0.3, length=0.1)


def heat(options):
    heading(
        "The heat bridge at half time, 100 steps",
        *("domain", "points", "straight line's error left", "spread", "yardsticks", "GB"),
    )
    for domain, grid, n in ((db.Circle(), (512,), 4000), (db.Torus(), (64, 64), 500)):
        start, target = heat_ends(domain, grid)
        with Measured() as cost:
            model = db.fit(db.StochasticHeat(0.02, 0.3, 0.1), start, domain=domain)
            left, spread = heat_errors(model, target, n, 0.5)
        row(domain, " × ".join(map(str, grid)), f"{left:.1%}", f"{spread:+.1%}", *cost)


def allen_cahn(options):
    heading(
        "Allen-Cahn: the worst error of calibration",
        *("diffusivity, amplitude, length", "domain", "points", "known part alone", "doobridge"),
        *("yardsticks to fit", "GB"),
    )
    problems = [
        (db.AllenCahn(0.01, 0.5, 0.1), db.Circle(), (512,), 1.0),
        (db.AllenCahn(0.003, 0.3, 0.2), db.Interval(0, 1), (512,), 2.0),
        (db.AllenCahn(0.01, 0.5, 0.2), db.Torus(), (48, 48), 1.0),
        (db.AllenCahn(0.02, 0.4, 0.4), db.Rectangle((0, 2), (0, 1)), (49, 33), 1.0),
    ]
    for process, domain, grid, duration in problems:
        start = 0.5 * np.sin(2 * np.pi * domain.coordinates(grid)[..., :1])
        where = {"domain": domain, "duration": duration}
        with Measured() as cost:
            model = db.fit(process, start, **where)
        reports = [m.check(2000) for m in (db.fit(process, start, iterations=0, **where), model)]
        numbers = f"{process.diffusivity}, {process.amplitude}, {process.length}"
        row(numbers, type(domain).__name__, f"{model.points} → {grid}", *map(worst, reports), *cost)


def transition(options):
    heading(
        "Allen-Cahn from -1 to +1 in three time units, against Monte Carlo on 8 points",
        *("method", "mean, sd", "spread", "yardsticks", "GB"),
    )
    shown = np.arange(20, 120, 20)
    reference = transition_by_sampler(TRANSITION, 8, 3.0, 120)
    where = {"domain": db.Circle(), "duration": 3.0, "steps": 120}
    start, target = -np.ones((8, 1)), np.ones((8, 1))
    for name, settings in (("typical training alone", {"far_targets": False}), ("doobridge", {})):
        with Measured() as cost:
            model = db.fit(TRANSITION, start, **where, **settings)
            ours = model.sample(target, n=8000).values[..., 0]
        mean, spread = transition_errors(ours[:, shown], reference[:, shown])
        row(name, f"{mean:.2f}", f"{spread:.1%}", *cost)
    if options.figure:
        draw_transition(
            model.sample(np.ones((64, 1))).values[0, ..., 0], ours, reference, options.figure
        )


def draw_transition(path, ours, reference, file):
    figure, times = Figure(figsize=(9, 3.2), dpi=110, layout="constrained"), np.linspace(0, 3, 121)
    field, law = figure.subplots(1, 2)
    image = field.imshow(path.T, "PuOr_r", extent=(0, 3, 0, 1), aspect="auto", vmin=-1.2, vmax=1.2)
    figure.colorbar(image, label="value")
    field.set(xlabel="time", ylabel="s", title="One path, on 64 points")
    for values, style, name in ((ours, "C0-", "doobridge"), (reference, "k:", "Monte Carlo")):
        lines = law.plot(times, np.quantile(values, [0.05, 0.5, 0.95], axis=(0, 2)).T, style)
        lines[0].set_label(name)
    law.set(xlabel="time", ylabel="value", title="Median and 90% band, on 8 points")
    law.legend(frameon=False)
    figure.savefig(file)


def worst(report):
    return f"{report.worst.name} {report.worst.error:+.1%}, {report.verdict}"
