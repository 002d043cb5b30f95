"""How much of the machine's matrix-product rate the operator gets."""

import math
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params


def machine_rate(size=1536):
    """Floating-point operations a second, in the fastest of a few large products."""
    product, seconds = jax.jit(lambda a: jnp.matmul(a, a, precision="highest")), []
    matrix = jnp.ones((size, size), jnp.float32)
    for _ in range(8):
        began = time.perf_counter()
        product(matrix).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / min(seconds)


def operations(jaxpr):
    """Those in matrix products alone."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            summed = equation.params["dimension_numbers"][0][0]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
        inner = sum(map(operations, jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total


def _residual(model, grid, samples):
    bridge = model._fitted.bridges[0]
    z = jnp.zeros((samples, math.prod(grid), model.start.shape[-1]), np.float32)
    seen, instant = bridge.auxiliary.operator_input(grid), bridge.instants.at(np.ones(samples, int))
    return lambda operator: seen.residual(operator, instant, z).sum(), bridge.operator


def residual_operations(model, grid):
    """For one step of one path."""
    residual, operator = _residual(model, grid, 1)
    return 0 if operator is None else operations(jax.make_jaxpr(residual)(operator).jaxpr)


def step_operations(model):
    """For one step of training, without the simulation of its examples."""
    residual, operator = _residual(model, model.points, 2 * model.settings.batch)
    return 0 if operator is None else operations(jax.make_jaxpr(jax.grad(residual))(operator).jaxpr)
