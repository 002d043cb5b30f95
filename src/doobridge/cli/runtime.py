"""What a command sets up for its whole process. The library leaves these things to its caller."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import NoReturn

from doobridge.errors import InputError

# JAX reads through the whole cache before it adds to it, so a large one would slow compilation.
_CACHE_BYTES = 50_000_000


def keep_compiled_code() -> None:
    """Turn on JAX's persistent cache, unless the user's own variables say otherwise."""
    from platformdirs import user_cache_dir

    own = user_cache_dir("doobridge", False)
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", own)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Another folder may hold other programs' code, which is not ours to evict.
    if os.path.realpath(folder) == os.path.realpath(own):
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
    if os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE", "-1") != "-1":
        _stamp(folder)
    # JAX then compiles as if there were no cache, which is no news to the user.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _stamp(folder: str) -> None:
    """Give each entry a time of last use. A program with no size limit leaves none, and one such
    entry stops JAX from adding any under a limit."""
    with contextlib.suppress(OSError):
        names = set(os.listdir(folder))
        for name in names:
            stamp = name.removesuffix("-cache") + "-atime"
            if name.endswith("-cache") and stamp not in names:
                open(os.path.join(folder, stamp), "ab").close()


def collect_garbage_rarely() -> None:
    """Imports and tracing make many objects that live on, which each collection would walk."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # and the last ones, at the exit


def join_hosts() -> None:
    import jax

    # That service would take SIGTERM, by which SLURM stops a job, and only note that it came.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise InputError(f"--distributed needs a job from srun or mpirun ({error})") from None


def is_first_host() -> bool:
    """The one that writes the results."""
    return "jax" not in sys.modules or sys.modules["jax"].process_index() == 0


def interruptibly(work: Callable[[], object]) -> None:
    """Run `work` in a thread, as Python hears no signal while compiled code or a compiler runs."""
    raised: list[BaseException] = []

    def run() -> None:
        try:
            work()
        except BaseException as error:
            raised.append(error)

    thread, stops = threading.Thread(target=run, daemon=True), (signal.SIGINT, signal.SIGTERM)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, _stop) for number in stops if is_main}
    try:
        thread.start()
        while thread.is_alive():
            thread.join(0.1)  # a signal may be delivered to another thread
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if raised:
        raise raised[0]


def _stop(number: int, _: object) -> NoReturn:
    try:
        if staging := getattr(sys.modules.get("doobridge.storage.staging"), "Staging", None):
            staging.abandon_all()
        # A progress bar hides the cursor.
        cursor = b"\x1b[?25h" * os.isatty(2)
        os.write(2, cursor + b"\ndoobridge: stopped. The same command resumes any training.\n")
    finally:
        os._exit(128 + number)


def fail(message: str, status: int) -> NoReturn:
    print(f"doobridge: {message}", file=sys.stderr)
    sys.exit(status)
