"""Beside Diffrax for unconditioned paths, and neuraloperator's UNO for a training step."""

import contextlib
import importlib.util
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC
from benchmark.table import heading, row
from benchmark.timing import warm
from doobridge.training.examples import Examples
from doobridge.training.loop import Schedule, initial
from doobridge.training.regression import Regression


def diffrax_paths(drift, matrix, noises, start, n, steps=100):
    """Euler steps with Diffrax's fastest options, keeping every step as `simulate` does."""

    def path(key):
        motion = diffrax.UnsafeBrownianPath(noises, key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: drift(x)),
            diffrax.ControlTerm(lambda t, x, _: matrix(x), motion),
        )
        how = {"adjoint": diffrax.ForwardMode(), "max_steps": steps, "throw": False}
        keep = diffrax.SaveAt(steps=True)
        return diffrax.diffeqsolve(
            terms, diffrax.Euler(), 0, 1, 1 / steps, start, saveat=keep, **how
        ).ys

    solve = jax.jit(jax.vmap(path))
    return lambda: np.asarray(solve(jax.random.split(jax.random.key(0), n)), float)


def problems():
    """Name, process, start, paths, and the drift, noise matrix and noise shape for Diffrax."""
    for points, n in ((1, 65536), (16, 16384), (128, 4096), (1024, 512)):
        basis, start = GEOMETRIC.basis(points), np.asarray(GEOMETRIC.start(points))
        process = db.SDE(
            lambda t, x, s: 0.125 * x, lambda t, x, s, dw: x * (GEOMETRIC.modes(s) @ dw), (8, 1)
        )
        theirs = lambda x: 0.125 * x, lambda x, basis=basis: x[:, None] * basis, (8,), start[:, 0]
        yield f"geometric field, {points}", process, start, n, theirs

    # Gaussian bumps on a grid, at the widest spacing that keeps the covariance within 1%.
    amplitude, length, start = 0.2, 0.4, ellipse(128)
    ticks = [np.arange(-reach, reach + 0.01, 0.8 * length) for reach in (2.08, 1.6)]
    centres = np.stack(np.meshgrid(*ticks), -1).reshape(-1, 2)

    def bumps(x):
        squares = jnp.sum((x[:, None] - centres[None]) ** 2, axis=2)
        return amplitude * 0.8 * np.sqrt(2 / np.pi) * jnp.exp(-squares / length**2)

    theirs = jnp.zeros_like, bumps, (len(centres), 2), start
    yield "Kunita flow, 128", db.KunitaFlow(amplitude, length), start, 512, theirs


def peers(options):
    heading(
        "Unconditioned paths of 100 steps, warm",
        *("problem, points", "paths", "Diffrax", "doobridge", "times as fast", "the ends' spreads"),
    )
    for name, process, start, n, (drift, matrix, noises, first) in problems():
        theirs, slow = warm(_their_paths(drift, matrix, noises, first, n))
        ours, fast = warm(
            lambda p=process, x=start, n=n: db.simulate(p, x, domain=db.Circle(), n=n)
        )
        spreads = (np.sqrt(x[:, -1].var(axis=0).mean()) for x in (theirs, ours.values))
        row(
            name,
            n,
            f"{slow:.1f}",
            f"{fast:.1f}",
            f"{slow / fast:.1f}",
            ", ".join(f"{x:.3f}" for x in spreads),
        )

    if importlib.util.find_spec("neuralop") is None:
        print("\nThe training step's peer needs the extra `benchmark`.")
        return
    heading(
        "100 training steps of 64 samples, warm",
        *("points", "weights, theirs and ours", "neuraloperator", "doobridge", "times as fast"),
    )
    for points in (16, 64):
        (their_size, theirs), (our_size, ours) = _their_steps(points), _our_steps(points)
        slow, fast = warm(theirs)[1], warm(ours)[1]
        row(
            points,
            f"{their_size:,}, {our_size:,}",
            f"{slow:.1f}",
            f"{fast:.1f}",
            f"{slow / fast:.1f}",
        )


def _their_paths(drift, matrix, noises, first, n):
    if len(noises) == 1:
        return diffrax_paths(drift, matrix, noises, jnp.float32(first), n)
    import lineax

    def operator(x):
        bumps = matrix(x)
        return lineax.FunctionLinearOperator(
            lambda dw: bumps @ dw, jax.ShapeDtypeStruct(noises, bumps.dtype)
        )

    return diffrax_paths(drift, operator, noises, jnp.float32(first), n)


def _our_steps(points):
    where = {"domain": db.Circle(), "points": points, "iterations": 0}
    bridge = db.fit(GEOMETRIC.process(), GEOMETRIC.start(points), **where)._fitted.bridges[0]
    seen, random = bridge.auxiliary.operator_input((points,)), np.random.default_rng(0)
    operator = seen.new_operator(bridge.spec.settings.width, random)
    states = np.float32(random.normal(size=(2, 100, 64, points, 1)))
    batches = Examples(random.integers(1, 100, (100, 64)), *states, np.ones((100, 64), "f4"), None)
    objective = Regression(seen, bridge.instants, np.eye(points))
    how = initial(objective, operator), Schedule(1e-3, 100), batches
    size = sum(leaf.size for leaf in jax.tree.leaves(operator))
    return size, lambda: jax.block_until_ready(objective.round(*how))


def _their_steps(points, width=20):
    """The same six layers, grids and modes, at the width that gives as many weights as ours."""
    import torch
    from neuralop.models import UNO

    modes = [[max(round(share * points) - 2, 2)] for share in (0.875, 0.5, 0.25, 0.25, 0.5, 0.875)]
    build = partial(
        UNO,
        in_channels=6,
        out_channels=1,
        hidden_channels=width,
        lifting_channels=width,
        projection_channels=width,
        n_layers=6,
        uno_out_channels=[width] * 6,
        uno_n_modes=modes,
        uno_scalings=[[1], [0.5], [0.5], [2], [2], [1]],
        horizontal_skips_map={4: 1, 5: 0},
        channel_mlp_skip="linear",
    )
    with contextlib.redirect_stdout(None):  # it prints its settings
        network = build()
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)
    inputs, labels = torch.randn(64, 6, points), torch.randn(64, 1, points)

    def steps():
        for _ in range(100):
            optimiser.zero_grad()
            torch.mean((network(inputs) - labels) ** 2).backward()
            optimiser.step()

    return sum(w.numel() * (1 + w.is_complex()) for w in network.parameters()), steps
