"""The same flow on hyperiax's guided sweeps, sampled by pCN and random-walk moves.

It has every advantage: the true root and poses, a start at the true parameters, few steps a branch,
and a clock that starts after compilation.
"""

import time

import hyperiax as hx
import jax
import jax.numpy as jnp
import numpy as np
from hyperiax.prebuilt import bffg

from doobridge.inference.histories.chains import r_hat_and_ess

_STEPS, _CHAINS = 10, 2


def hyperiax_chains(tree, root, noisy, truth, seconds):
    """The parameters' worst R-hat and ESS after that much processor time, and the moves made."""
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

    @jax.jit
    def filtered(logs):
        values, first = jnp.exp(logs), jnp.asarray(root.ravel())
        how = {"d": root.size, "n_steps": _STEPS, "root_val": first}
        state = backward(
            bffg.init_continuous_tree(empty, tips, values[2] ** 2, **how), params=values
        )
        return state, state.log_norm[0] + first @ (state.ptnl_v[0] - state.prec_v[0] @ first / 2)

    @jax.jit
    def weight(state, logs, z):
        return forward(state.set(zs=z), params=jnp.exp(logs)).log_corr[1:].sum()

    def chain(random):
        logs, z = np.log(list(truth.values())), random.normal(size=empty.zs.shape)
        state, evidence = filtered(logs)
        log, steps, trace = float(weight(state, logs, z)), [0.05, 0.02], []
        began = time.process_time()
        while time.process_time() - began < seconds / _CHAINS or len(trace) < 8:
            new = np.cos(steps[0]) * z + np.sin(steps[0]) * random.normal(size=z.shape)
            if is_taken := (found := float(weight(state, logs, new))) + random.exponential() > log:
                z, log = new, found
            steps[0] *= np.exp((is_taken - 0.25) / np.sqrt(len(trace) + 1))
            other, more = filtered(near := logs + steps[1] * random.normal(size=3))
            found = float(weight(other, near, z))
            if is_taken := bool(found + more + random.exponential() > log + evidence):
                logs, state, evidence, log = near, other, more, found
            steps[1] *= np.exp((is_taken - 0.25) / np.sqrt(len(trace) + 1))
            trace.append(logs)
        return trace

    traces = [chain(np.random.default_rng(seed)) for seed in range(_CHAINS)]
    moves = min(map(len, traces))
    r_hats, sizes = r_hat_and_ess(np.array([trace[:moves] for trace in traces]))
    return r_hats.max(), sizes.min(), _CHAINS * moves
