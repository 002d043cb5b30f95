"""The state of a training on disk, from which it goes on to the same result."""

import time
from pathlib import Path
from typing import Any, final

import jax
import numpy as np

from doobridge import __version__
from doobridge.errors import InputError
from doobridge.runtime.devices import from_first_host
from doobridge.storage import container

# Little is lost in a crash, and saving takes under a hundredth of the time.
_SECONDS_BETWEEN_SAVES = 5.0


@final
class Checkpoint:
    """A file in `folder`, named by a hash of `problem`, so no other training can take it up."""

    def __init__(self, folder: Path | None, problem: Any) -> None:
        self._path, self._saved = None, time.monotonic()
        if folder is not None:
            name = container.digest(f"{__version__} {jax.__version__}", _named(problem))
            self._path = folder / f"{name[:32]}.checkpoint"

    def resume(self, fresh: Any) -> tuple[int, Any]:
        """The rounds that are done, and the state after them."""
        if self._path is None:
            return 0, fresh
        leaves, structure = jax.tree.flatten(fresh)
        try:
            about, arrays = container.read(self._path)
            done = about["rounds"]
            leaves = [arrays[str(k)].reshape(leaf.shape) for k, leaf in enumerate(leaves)]
        except InputError:
            done = 0  # absent or damaged: training again gives the same
        done, leaves = from_first_host((np.int32(done), leaves))
        return int(done), jax.device_put(jax.tree.unflatten(structure, leaves))

    def save(self, rounds: int, state: Any, is_last: bool) -> None:
        is_due = is_last or time.monotonic() - self._saved >= _SECONDS_BETWEEN_SAVES
        if self._path is not None and is_due and jax.process_index() == 0:
            container.write(self._path, {"rounds": rounds}, _named(state))
            self._saved = time.monotonic()


def _named(tree: Any) -> container.Arrays:
    return {str(k): np.asarray(leaf) for k, leaf in enumerate(jax.tree.leaves(tree))}
