"""The same flow on hyperiax's guided sweeps, sampled by pCN and random-walk moves.

It has every advantage: the true root and poses, a start at the true parameters, guides that are
linearised at the posterior mean, few steps a branch, and a clock that starts after compilation. It
runs in a process of its own on one core, as its batched solves hang on two.
"""

import json
import sys
import time

import hyperiax as hx
import jax
import jax.numpy as jnp
import numpy as np
from hyperiax.prebuilt import bffg

from benchmark.histories import SPEED_TRUTH, flow_problem
from doobridge.inference.histories.chains import r_hat_and_ess

_STEPS, _CHAINS = 10, 2


def hyperiax_chains(tree, root, noisy, truth, seconds):
    """The worst R-hat and ESS of the parameters and of 128 values, and the moves made."""
    levels = np.zeros(len(tree), int)
    for node in range(1, len(tree)):
        levels[node] = levels[tree.parents[node]] + 1
    order = np.argsort(levels, kind="stable")
    topology = hx.Topology.from_parents(np.append(0, np.argsort(order)[tree.parents[order[1:]]]))
    tips = jnp.asarray(noisy[order[tree.is_tip[order]]].reshape(-1, root.size))
    empty = hx.Tree.empty(topology, bffg.continuous_schema(root.size, _STEPS))
    empty = empty.set(edge_len=jnp.asarray(tree.lengths[order]))

    def size(t, x, values):
        points = x.reshape(root.shape) / values[1]
        kernel = jnp.exp(-jnp.sum((points[:, None] - points[None]) ** 2, axis=2) / 2)
        return values[0] * jnp.kron(
            jnp.linalg.cholesky(kernel + 1e-4 * jnp.eye(len(root))), jnp.eye(2)
        )

    backward = bffg.continuous_bf_sweep(_STEPS, None, None, size)
    forward = bffg.continuous_fg_sweep(_STEPS, lambda t, x, _: 0 * x, size, None, None, size)

    first, logs = jnp.asarray(root.ravel()), np.log(list(truth.values()))
    watched = np.random.default_rng(0).permutation((len(tree) - 1) * root.size)[:128]

    @jax.jit
    def filtered(logs, anchors):
        values, how = jnp.exp(logs), {"d": root.size, "n_steps": _STEPS, "root_val": first}
        state = bffg.init_continuous_tree(empty, tips, values[2] ** 2, **how)
        state = backward(state.set(**anchors), params=values)
        return state, state.log_norm[0] + first @ (state.ptnl_v[0] - state.prec_v[0] @ first / 2)

    @jax.jit
    def weight(state, logs, z):
        state = forward(state.set(zs=z), params=jnp.exp(logs))
        return state.log_corr[1:].sum(), state.vals[1:, -1].ravel()[watched]

    anchors = dict.fromkeys(("anchor", "anchor_pa"), jnp.tile(first, (len(tree), 1)))
    for _ in range(2):
        refined = bffg.propagate_linearization(filtered(logs, anchors)[0])
        anchors = {name: getattr(refined, name) for name in anchors}

    def chain(random, logs=logs):
        z, (state, evidence) = random.normal(size=empty.zs.shape), filtered(logs, anchors)
        (log, values), steps, trace = (
            jax.block_until_ready(weight(state, logs, z)),
            [0.05, 0.02],
            [],
        )
        began = time.process_time()
        while time.process_time() - began < seconds / _CHAINS or len(trace) < 8:
            new = np.cos(steps[0]) * z + np.sin(steps[0]) * random.normal(size=z.shape)
            found = weight(state, logs, new)
            if is_taken := bool(found[0] + random.exponential() > log):
                z, (log, values) = new, found
            steps[0] *= np.exp((is_taken - 0.25) / np.sqrt(len(trace) + 1))
            other, more = filtered(near := logs + steps[1] * random.normal(size=3), anchors)
            found = weight(other, near, z)
            if is_taken := bool(found[0] + more + random.exponential() > log + evidence):
                logs, state, evidence, (log, values) = near, other, more, found
            steps[1] *= np.exp((is_taken - 0.25) / np.sqrt(len(trace) + 1))
            trace.append(np.append(logs, values))
        if not np.isfinite(log + evidence):
            raise ArithmeticError("hyperiax's chain has no finite weight")
        return trace

    traces = [chain(np.random.default_rng(seed)) for seed in range(_CHAINS)]
    moves = min(map(len, traces))
    r_hats, sizes = r_hat_and_ess(np.array([trace[:moves] for trace in traces]))
    found = {"r_hat": r_hats.max(), "ess": sizes.min(), "parameters": sizes[:3].min()}
    return found | {"median": np.median(sizes), "moves": _CHAINS * moves}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    tree, states, _ = flow_problem(30, 20, SPEED_TRUTH, random := np.random.default_rng(0))
    noisy = states + SPEED_TRUTH["noise"] * random.normal(size=states.shape)
    print(json.dumps(hyperiax_chains(tree, states[0], noisy, SPEED_TRUTH, float(sys.argv[1]))))
