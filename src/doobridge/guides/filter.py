"""The Gaussian backward filter of van der Meulen and Schauer, in square-root information form.

A message `[R | o]` is the function `exp(-‖R x - o‖² / 2)`: the likelihood of all that is observed
later, given the state `x` now. `x` may have several columns that share `R`. Every operation is one
QR decomposition, so nearly exact data and singular noise lose no digits. Leading axes are a batch.
"""

import numpy as np
from jaxtyping import Float

Message = Float[np.ndarray, "... rows size+columns"]


def whitening(covariance: Float[np.ndarray, "rows rows"]) -> tuple[np.ndarray, float]:
    """`W`, such that a normal error `e` has the density `exp(log_scale - ‖W e‖² / 2)`."""
    inverse = np.linalg.inv(np.linalg.cholesky(covariance))
    return inverse, float(log_determinant(inverse)) - len(inverse) * np.log(2 * np.pi) / 2


def joined(one: Message, other: Message) -> tuple[Message, np.ndarray]:
    """The product of two messages with square `R`, and the log of its constant factor."""
    size = one.shape[-2]
    upper = triangular(np.concatenate(np.broadcast_arrays(one, other), axis=-2))
    return upper[..., :size, :], -np.sum(upper[..., size:, size:] ** 2, axis=(-2, -1)) / 2


def before(
    message: Message,
    move: Float[np.ndarray, "... size size"],
    shift: Float[np.ndarray, "... size columns"],
    reach: Float[np.ndarray, "... size noises"],
) -> tuple[Message, Float[np.ndarray, "... noises noises+size+columns"]]:
    """The message one step `x' = move x + shift + reach w` earlier, and the law of `w` given `x`.

    That law is the rows `[U | V | c]`, for which `U w + V x - c` is standard normal.
    """
    size, noises = reach.shape[-2:]
    root, offset = message[..., :size], message[..., size:]
    rows = np.concatenate([root @ reach, root @ move, offset - root @ shift], axis=-1)
    prior = np.broadcast_to(
        np.eye(noises, rows.shape[-1]), (*rows.shape[:-2], noises, rows.shape[-1])
    )
    upper = triangular(np.concatenate([rows, prior], axis=-2))
    return upper[..., noises:, noises:], upper[..., :noises, :]


def triangular(rows: np.ndarray) -> np.ndarray:
    """Upper triangular rows with the same sums of squares."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def log_determinant(rows: np.ndarray) -> np.ndarray:
    """Of the leading triangle."""
    return np.log(np.abs(rows.diagonal(0, -2, -1))).sum(axis=-1)


def root_of(covariance: np.ndarray) -> np.ndarray:
    """`Γ` with `Γ Γᵀ = covariance`, in whatever units its values have."""
    sizes = np.sqrt(np.maximum(covariance.diagonal(0, -2, -1), 0))[..., None]
    units = np.where(sizes > 0, sizes, 1)
    spectrum, axes = np.linalg.eigh(covariance / units / units.mT)
    return sizes * axes * np.sqrt(np.maximum(spectrum, 0))[..., None, :]
