"""Several Markov chains, the evidence that they agree, and a loop that can be resumed.

R-hat and the effective sample size are the rank-normalised, split ones of Vehtari et al. (2021).
"""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from doobridge.errors import InputError
from doobridge.processes.randomness import Stream, generator
from doobridge.runtime.devices import workers
from doobridge.runtime.progress import track
from doobridge.storage import container

CHAINS = 4
R_HAT = 1.05
# With fewer effective draws, R-hat itself is too noisy to trust.
_LEAST_EFFECTIVE = 200
_SECONDS_BETWEEN_SAVES = 10

# All that a sampler knows between rounds. A checkpoint is this, in a file.
Progress = dict[str, Any]


@final
@dataclass(frozen=True)
class Run:
    """How to sample. `identity` is a digest of the problem, which a checkpoint must match.

    Chains make `surplus` effective draws for each that is returned. Without chains, the parameters
    stay at their best values.
    """

    n: int
    seed: int
    progress: bool = False
    checkpoint: Path | None = None
    identity: str = ""
    surplus: int = 1
    has_chains: bool = True

    @property
    def effective(self) -> int:
        """The effective sample size at which chains stop."""
        return max(self.surplus * self.n, _LEAST_EFFECTIVE)

    def random(self, *index: int) -> np.random.Generator:
        return generator(self.seed, Stream.POSTERIOR, *index)

    def rounds(
        self, first: Callable[[], Progress], advance: Callable[[Progress], Progress]
    ) -> Progress:
        """Repeat `advance` until the "share" done reaches one. It counts its calls in "round"."""
        state = self._saved() or {"round": 0, "share": 0.0, **first()}

        def percents() -> Iterator[int]:
            shown, saved = 0, time.monotonic()
            while state["share"] < 1:
                state.update(advance(state), round=int(state["round"]) + 1)
                is_due = time.monotonic() - saved > _SECONDS_BETWEEN_SAVES or state["share"] >= 1
                if self.checkpoint is not None and is_due:
                    shapes = {name: np.shape(value) for name, value in state.items()}
                    about = {"problem": self.identity, "shapes": shapes}
                    container.write(self.checkpoint, about, state)
                    saved = time.monotonic()
                yield from range(shown, shown := max(shown, int(100 * state["share"])))

        for _ in track(percents(), "sampling", 100, self.progress):
            pass
        return state

    def _saved(self) -> Progress | None:
        if self.checkpoint is None or not self.checkpoint.exists():
            return None
        about, arrays = container.read(self.checkpoint)
        if not isinstance(about, dict) or about.get("problem") != self.identity:
            raise InputError(
                f"{self.checkpoint} is the checkpoint of another problem, or of other settings: "
                "delete it, or name another file"
            )
        return {name: arrays[name].reshape(shape).copy() for name, shape in about["shapes"].items()}


def at_once(work: Callable[[int], Any], count: int) -> list[Any]:
    """`work` of each number below `count`, which take the devices in turn."""
    devices = jax.local_devices()

    def own(number: int) -> Any:
        # Naming the only device would compile everything again.
        with jax.default_device(devices[number % len(devices)] if len(devices) > 1 else None):
            return work(number)

    with workers(max(os.cpu_count() or 1, len(devices)), are_apart=True) as pool:
        return list(pool.map(own, range(count)))


class Evidence(NamedTuple):
    """The worst over the watched quantities, and the index of that with the least ESS."""

    r_hat: float
    ess: float
    slowest: int

    def share(self, run: Run) -> float:
        """How far the chains are from stopping. It is one when they may."""
        agreement = (R_HAT - 1) / max(self.r_hat - 1, 1e-9)
        return min(self.ess / run.effective, agreement, 1.0)

    def as_dict(self) -> dict[str, Any]:
        return {"chains": CHAINS, "r_hat": self.r_hat, "ess": round(self.ess)}


def evidence(trace: Float[np.ndarray, "chains draws watched"]) -> Evidence:
    r_hats, sizes = r_hat_and_ess(trace)
    return Evidence(float(r_hats.max()), float(sizes.min()), int(sizes.argmin()))


def r_hat_and_ess(
    trace: Float[np.ndarray, "chains draws watched"],
) -> tuple[Float[np.ndarray, " watched"], Float[np.ndarray, " watched"]]:
    """A quantity that never changes counts as perfectly mixed. It compiles nothing."""
    half = trace.shape[1] // 2
    split = np.concatenate([trace[:, :half], trace[:, -half:]])
    total = len(split) * half
    scores = np.empty((trace.shape[2], len(split), half))
    for k in range(len(scores)):
        _, index, ties = np.unique(split[..., k], return_inverse=True, return_counts=True)
        ranks = np.cumsum(ties) - (ties - 1) / 2
        scores[k] = special.ndtri((ranks - 3 / 8) / (total + 1 / 4))[index].reshape(-1, half)
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(axis=2, keepdims=True), 2 * half)) ** 2
    lagged = np.fft.irfft(spectrum.mean(axis=1))[:, :half] / half
    within = lagged[:, 0] * half / (half - 1)
    pooled = lagged[:, 0] + scores.mean(axis=2).var(axis=1, ddof=1)
    is_still = pooled < 1e-12
    pooled = np.where(is_still, 1, pooled)
    correlation = 1 - (within[:, None] - lagged) / pooled[:, None]
    correlation[:, 0] = 1
    # Geyer's initial monotone sequence of sums of pairs.
    pairs = correlation[:, : half // 2 * 2].reshape(len(scores), -1, 2).sum(axis=2)
    memory = 2 * np.maximum(np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1) - 1
    r_hats = np.sqrt(pooled / np.maximum(within, 1e-12))
    sizes = total / np.maximum(memory, 1 / np.log10(total))
    return np.where(is_still, 1, r_hats), np.where(is_still, total, sizes)


def extended(
    state: Progress, run: Run, watched: Float[np.ndarray, "chains draws watched"], draws: np.ndarray
) -> Progress:
    """The "trace" of all that is watched, and enough evenly spaced draws "kept" to give `n`."""
    trace = state.get("trace", watched[:, :0])
    stride = int(state.get("stride", 1))
    new = draws[:, -trace.shape[1] % stride :: stride]
    kept = np.concatenate([state.get("kept", draws[:, :0]), new], axis=1)
    while len(kept) * kept.shape[1] >= 4 * run.n + 2 * len(kept):
        kept, stride = kept[:, ::2], 2 * stride
    return {"trace": np.concatenate([trace, watched], axis=1), "kept": kept, "stride": stride}


def thinned(state: Progress, run: Run) -> np.ndarray:
    """`n` of the kept draws, as far apart as can be, in a random order."""
    kept = state["kept"].reshape(-1, *state["kept"].shape[2:])
    return kept[run.random(0).permutation(np.arange(run.n) * len(kept) // run.n)]
