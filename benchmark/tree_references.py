"""Random trees, and answers on them that share no code with the engine."""

import functools

import numpy as np
from scipy import linalg, stats

import doobridge as db


def random_tree(tips, random, fossils=0.0):
    """A Yule tree of height one. The share `fossils` of its tips end early."""
    children, born, ended, alive, now = [[]], [0.0], [0.0], [0], 0.0
    while len(alive) < tips:
        node = alive.pop(random.integers(len(alive)))
        ended[node] = now
        for _ in range(2):
            children[node].append(len(born))
            alive.append(len(born))
            children.append([]), born.append(now), ended.append(now)
        now += random.exponential(1 / len(alive))
    for node in alive:
        ended[node] = now - (now - born[node]) * random.random() * (random.random() < fossils)
    parents, lengths, names, waiting = [], [], [], [(0, -1)]
    while waiting:
        node, parent = waiting.pop()
        waiting += [(child, len(parents)) for child in children[node]]
        parents.append(parent), lengths.append((ended[node] - born[node]) / now)
        names.append(None if children[node] else f"t{len(parents)}")
    return db.Tree(parents, lengths, names)


def at_tips(tree, states):
    return {tree.names[node]: states[node] for node in np.flatnonzero(tree.is_tip)}


def brownian_history(tree, shape, random):
    """Standard Brownian motions from zero, at every node."""
    states = np.sqrt(tree.lengths).reshape(-1, *[1] * len(shape)) * random.normal(
        size=(len(tree), *shape)
    )
    for node in range(1, len(tree)):
        states[node] += states[tree.parents[node]]
    return states


def flow_history(tree, root, amplitude, length, random, steps=400):
    """A Kunita flow at every node, by Euler steps of at most `1 / steps` with the whole kernel."""
    states = np.array([root] * len(tree))
    for node in range(1, len(tree)):
        x, count = states[tree.parents[node]], int(np.ceil(steps * tree.lengths[node]))
        for _ in range(count):
            kernel = np.exp(-np.sum((x[:, None] - x) ** 2, axis=2) / (2 * length**2))
            factor = np.linalg.cholesky(kernel + 1e-10 * np.eye(len(x)))
            x = x + amplitude * np.sqrt(tree.lengths[node] / count) * factor @ random.normal(
                size=x.shape
            )
        states[node] = x
    return states


def blob(points):
    """A closed outline with no symmetry, of radius about one."""
    angle = 2 * np.pi * np.arange(points) / points
    reach = 1 + 0.2 * np.cos(2 * angle) + 0.12 * np.sin(3 * angle + 1)
    return reach[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def disguised(shape, random):
    """The shape in a random position, orientation and size."""
    rotation = linalg.expm((turn := random.normal(size=(shape.shape[1],) * 2)) - turn.T)
    return random.uniform(0.5, 2) * shape @ rotation + 5 * random.normal(size=shape.shape[1])


def whole_gaussian(parents, lengths, slope, shift, power, hosts, specimens, noise, root, extra=0):
    """The mean, covariance and log likelihood of `dX = (slope X + shift) dt + √power dW`.

    It conditions the joint law of all nodes. With no `root` that is flat, and integrated over.
    `power` may have a matrix for each branch, and `extra` is added to the joint covariance.
    """
    nodes, size = len(parents), len(slope)
    power = np.broadcast_to(power, (nodes, size, size))
    means, moves = np.zeros((nodes, size)), np.array([np.eye(size)] * nodes)
    joint = np.zeros((nodes, size, nodes, size))
    for node in range(1, nodes):
        parent, dt = parents[node], lengths[node] / 64
        block = linalg.expm(dt * np.block([[-slope, power[node]], [0 * slope, slope.T]]))
        move = block[size:, size:].T
        added = move @ block[:size, size:]
        push = linalg.expm(
            lengths[node] * np.block([[slope, shift[:, None]], [np.zeros(size + 1)]])
        )
        for _ in range(6):
            added, move = added + move @ added @ move.T, move @ move
        means[node], moves[node] = move @ means[parent] + push[:-1, -1], move @ moves[parent]
        joint[node] = np.tensordot(move, joint[parent], 1)
        joint[:, :, node] = joint[node].transpose(1, 2, 0)
        joint[node, :, node] = move @ joint[parent, :, parent] @ move.T + added
    joint, moves = joint.reshape(nodes * size, -1) + extra, moves.reshape(-1, size)
    means = means.ravel() + (0 if root is None else moves @ root)
    is_seen = np.isfinite(specimens)
    rows = (np.asarray(hosts)[:, None] * size + np.arange(size))[is_seen]
    total = joint[np.ix_(rows, rows)] + noise**2 * np.eye(len(rows))
    gaps, inverse = specimens[is_seen] - means[rows], np.linalg.inv(total)
    gain = joint[:, rows] @ inverse
    covariance, log = joint - gain @ joint[rows], -np.linalg.slogdet(2 * np.pi * total)[1] / 2
    if root is None:
        unsure = np.linalg.inv(moves[rows].T @ inverse @ moves[rows])
        first, left = unsure @ moves[rows].T @ inverse @ gaps, moves - gain @ moves[rows]
        means, gaps = means + moves @ first, gaps - moves[rows] @ first
        covariance = covariance + left @ unsure @ left.T
        log += np.linalg.slogdet(2 * np.pi * unsure)[1] / 2
    return (means + gain @ gaps).reshape(nodes, size), covariance, log - gaps @ inverse @ gaps / 2


def lattice_smoother(drift, size, lattice, start, times, values, noise, at):
    """The law on `lattice` at the times `at`, and the log likelihood, of a scalar series.

    `dX = drift(X) dt + size(X) dW` is a jump process between neighbours, with reflecting ends.
    With no `start`, the first state has a flat prior.
    """
    gap, power = lattice[1] - lattice[0], size(lattice) ** 2 + 0 * lattice
    up, down = (np.maximum(power / gap + sign * drift(lattice), 0) / (2 * gap) for sign in (1, -1))
    rates = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    rates -= np.diag(rates.sum(axis=1))
    every = np.unique(np.concatenate([times, at, [] if start is None else [0]]).round(9))
    over = functools.cache(lambda dt: np.maximum(linalg.expm(dt * rates), 0))
    moves = [over(dt) for dt in np.diff(every).round(9)]
    seen = np.ones((len(every), len(lattice)))
    for time, value in zip(times, values, strict=True):
        seen[np.abs(every - time).argmin()] *= stats.norm.pdf(value, lattice, noise)
    law = (
        np.full(len(lattice), gap)
        if start is None
        else np.maximum(1 - np.abs(lattice - start) / gap, 0)
    )
    filtered, log = [], 0.0
    for k, own in enumerate(seen):
        law = (law @ moves[k - 1] if k else law) * own
        log += np.log(law.sum())
        filtered.append(law := law / law.sum())
    later = np.ones(len(lattice))
    for k in reversed(range(len(moves))):
        later = moves[k] @ (later * seen[k + 1])
        later /= later.max()
        filtered[k] = filtered[k] * later / (filtered[k] @ later)
    return np.array([filtered[np.abs(every - time).argmin()] for time in at]), log


def errors_on_lattice(draws, lattice, laws):
    """At the worst time: the errors of the mean and the spread, and the Kolmogorov distance."""
    mean = laws @ lattice
    spread = np.sqrt(laws @ lattice**2 - mean**2)
    edges = lattice + (lattice[1] - lattice[0]) / 2
    below = np.array([np.searchsorted(np.sort(own), edges) for own in draws.T]) / len(draws)
    errors = (draws.mean(axis=0) - mean) / spread, draws.std(axis=0) / spread - 1
    return [float(np.abs(error).max()) for error in (*errors, below - laws.cumsum(axis=1))]


def euler_series(drift, size, start, times, random, step=1e-3):
    """One path of `dX = drift(X) dt + size(X) dW` at the `times`, from `start` at time 0."""
    x, states = np.array(start, float), []
    for gap in np.diff(times, prepend=0):
        dt = gap / (count := int(np.ceil(gap / step)))
        for white in random.normal(size=(count, *x.shape)):
            x = x + dt * drift(x) + np.sqrt(dt) * size(x) * white
        states.append(x)
    return np.array(states)
