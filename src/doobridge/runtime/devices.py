"""Where compiled code runs: at full precision, on every device of every host.

All hosts run the same program and get the same results. Only the heavy loops are shared out.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

_AXIS, _BLOCK = "paths", 2048
_LEVEL, _NEW_EMITTERS = "xla_backend_optimization_level", "xla_cpu_use_fusion_emitters"
_YNNPACK = "xla_cpu_experimental_ynn_fusion_type"
_HAS_OLD_EMITTERS = jax.__version_info__ < (0, 11)
# Unoptimised code gets through this many values in about the time that optimising it takes.
_BRIEF = 2**21

Tree = TypeVar("Tree")


def compiled(
    function: Callable[..., Any], static: str | tuple[str, ...] = (), options: Any = None
) -> Any:
    """`jax.jit`, with matrix products in whole float32.

    A GPU would round their inputs to ten bits, which is more than the roughness of an outline.
    """

    @functools.wraps(function)
    def exact(*arguments: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return jax.jit(exact, static_argnames=static, compiler_options=options)


def compiled_loop(function: Callable[..., Any], static: str | tuple[str, ...] = ()) -> Any:
    """`compiled`, for a large loop that no other compiled code calls.

    On a CPU, LLVM's higher levels add half to the time to compile it, and make it no faster.
    """
    return _with_cpu_options(function, static, {_LEVEL: 1})


def compiled_along_paths(
    function: Callable[..., Any], static: str | tuple[str, ...] = (), is_wide: bool = False
) -> Any:
    """`compiled_loop`, for small states with the paths last.

    On a CPU, XLA hands sums to YNNPACK. For these shapes that is half as fast, and in jaxlib 0.10.2
    it gave wrong sums of broadcast products. XLA's older emitters compile them in half the time,
    unless the program `is_wide`, as a gradient is.
    """
    options = {_LEVEL: 1, _YNNPACK: "", _NEW_EMITTERS: is_wide or not _HAS_OLD_EMITTERS}
    return _with_cpu_options(function, static, options)


def compiled_probe(
    function: Callable[..., Any], passes: int, static: str | tuple[str, ...] = ()
) -> Any:
    """`compiled`, for a program whose whole use is about `passes` over its largest argument.

    If that is little work, optimising the code would take several times as long as running it.
    """
    usual = compiled(function, static)
    plain = _with_cpu_options(function, static, {_LEVEL: 0, _NEW_EMITTERS: not _HAS_OLD_EMITTERS})

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        is_inner = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        is_brief = passes * max(map(np.size, leaves)) <= _BRIEF
        return (plain if is_brief and not is_inner else usual)(*arguments)

    return run


def _with_cpu_options(
    function: Callable[..., Any], static: str | tuple[str, ...], options: dict[str, Any]
) -> Any:
    """The device is asked for at the first call, which several threads may make at once."""

    @functools.cache
    def program() -> Any:
        known = {} if is_accelerated() else dict(filter(_is_known, options.items()))
        return compiled(function, static, known)

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        with making:  # or each thread would compile its own
            own = program()
        return own(*arguments)

    making = threading.Lock()
    return run


@functools.cache
def _is_known(option: tuple[str, Any]) -> bool:
    """XLA's options come and go."""
    try:
        jax.jit(abs).lower(0.0).compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def is_accelerated() -> bool:
    """Whether work should come in large batches, not in small ones that stay in a CPU's cache."""
    return jax.default_backend() != "cpu"


def in_blocks(function: Callable[[Any], Any], columns: Any) -> Any:
    """`function(columns)`, which treats each last index alone, on blocks that stay in cache."""
    *others, count = columns.shape
    if count <= 2 * _BLOCK or is_accelerated():
        return function(columns)
    blocks = jnp.pad(columns, [(0, 0)] * len(others) + [(0, -count % _BLOCK)])
    results = jax.lax.map(function, jnp.moveaxis(blocks.reshape(*others, -1, _BLOCK), -2, 0))
    return jnp.moveaxis(results, 0, -2).reshape(*results.shape[1:-1], -1)[..., :count]


def mapped(function: Callable[..., Tree], *rows: Any) -> Tree:
    """`function(*rows)`, which treats each row alone, with a share of the rows on each device."""
    if jax.device_count() == 1:
        return function(*rows)
    count = len(jax.tree.leaves(rows)[0])
    whole = _shared(function, rows, lambda part: jax.lax.all_gather(part, _AXIS, tiled=True))
    return jax.tree.map(lambda part: part[:count], whole)


def summed(function: Callable[..., Tree], *rows: Any) -> Tree:
    """As `mapped`, for a sum over the rows to which a row of zeros adds nothing."""
    if jax.device_count() == 1:
        return function(*rows)
    return _shared(function, rows, lambda part: jax.lax.psum(part, _AXIS))


def _shared(function: Callable[..., Tree], rows: tuple, join: Callable[[Any], Any]) -> Tree:
    def padded(part: Any) -> Any:
        return jnp.pad(part, [(0, -len(part) % jax.device_count())] + [(0, 0)] * (part.ndim - 1))

    return jax.shard_map(
        lambda *own: join(function(*own)),
        mesh=Mesh(np.array(jax.devices()), (_AXIS,)),
        in_specs=PartitionSpec(_AXIS),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(*jax.tree.map(padded, rows))


def from_first_host(tree: Tree) -> Tree:
    """What the first host has, on every host."""
    if jax.process_count() == 1:
        return tree
    from jax.experimental import multihost_utils

    return multihost_utils.broadcast_one_to_all(tree)


class _InOrder(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*arguments, **keywords))
        return future

    def map(self, function: Callable[..., Any], *items: Any, **_: Any) -> Iterator[Any]:  # type: ignore[override]
        return map(function, *items)


@contextmanager
def workers(count: int, are_apart: bool = False) -> Iterator[Executor]:
    """Threads with the caller's precision. XLA keeps a loop of small steps on one core.

    Several devices wait for each other, so there all must get their work in one order, unless the
    jobs `are_apart`, each on one device.
    """
    if jax.device_count() > 1 and not are_apart:
        yield _InOrder()
        return
    # `jax.enable_x64` is local to a thread, and its setting ends with the thread.
    double = jax.enable_x64.value
    pool = ThreadPoolExecutor(count, initializer=lambda: jax.enable_x64(double).__enter__())
    try:
        with one_blas_thread() if count > 1 else nullcontext():
            yield pool
    finally:
        # After an error or Ctrl-C, neither the queue nor a running compilation is waited for.
        pool.shutdown(wait=False, cancel_futures=True)


def one_blas_thread() -> AbstractContextManager:
    """For loops over small matrices, on which OpenBLAS's own threads stall.

    They spin while they wait, and NumPy and SciPy each have a set, so each starves the other.
    """
    return _blas().limit(limits=1, user_api="blas")


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  JAX calls SciPy's copy of the library, which this loads.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
