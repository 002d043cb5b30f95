"""Metropolis chains over the parameters' scores, whose proposals do not depend on their states.

The likelihood may be exact, or an unbiased estimate that comes with a path (Andrieu, Doucet and
Holenstein, 2010). Proposals are independent, so they are evaluated in batches. They come from a
Student's t law, which rounds of importance sampling first fit to the posterior.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import special

from doobridge.errors import DivergenceError
from doobridge.inference.histories import chains
from doobridge.inference.histories.chains import CHAINS, Evidence, Progress, Run
from doobridge.inference.histories.parameters import WIDEST
from doobridge.numerics.weights import effective_share

# Tails this heavy outlast those of the posterior, which are no heavier than the normal prior's.
_FREEDOM = 5
# Proposals in a round of fitting, for each parameter and one more; and the most rounds.
_FITTING, _MOST_FITS = 48, 20
# A fit is good enough once this share of its proposals is effective.
_USABLE = 0.25
# Chains give up when this many proposals have not made one effective draw.
_PATIENCE = 150
# They forgo their surplus after this many proposals for each effective draw that they aim at.
_GENEROUS = 6

# From scores and a generator to log likelihoods, and what was drawn with each.
Evaluate = Callable[
    [Float[np.ndarray, "m k"], np.random.Generator],
    tuple[Float[np.ndarray, " m"], Float[np.ndarray, "m drawn"]],
]


def sample(
    evaluate: Evaluate,
    mode: Float[np.ndarray, " k"],
    covariance: Float[np.ndarray, "k k"],
    run: Run,
    watched: np.ndarray,
    advice: Callable[[int], str],
) -> tuple[Float[np.ndarray, "n k+drawn"], Evidence]:
    """`n` rows of scores, each followed by what was drawn with it.

    The scores and the entries `watched` of what is drawn must converge. `advice` explains why the
    quantity with that index did not.
    """
    k = len(mode)

    def proposed(state: Progress, count: int) -> tuple[np.ndarray, np.ndarray]:
        random = run.random(1, int(state["round"]))
        white = random.normal(size=(count, k))
        white /= np.sqrt(random.chisquare(_FREEDOM, (count, 1)) / _FREEDOM)
        scores = state["centre"] + white @ np.linalg.cholesky(state["covariance"]).T
        logs, drawn = evaluate(np.clip(scores, -WIDEST, WIDEST), random)
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        weights = logs - np.sum(scores**2, axis=1) / 2
        weights += (_FREEDOM + k) / 2 * np.log1p(np.sum(white**2, axis=1) / _FREEDOM)
        return np.hstack([scores.astype(drawn.dtype), drawn]), weights

    def fitted(state: Progress) -> Progress:
        rows, weights = proposed(state, _FITTING * (k + 1))
        if not np.isfinite(weights.max()):
            raise DivergenceError(f"no proposal has a finite likelihood. {advice(0)}")
        # Flattened weights take a step towards the posterior that enough proposals support.
        powers = (p for p in 0.7 ** np.arange(40) if effective_share(p * weights) > _USABLE / 2)
        shares = special.softmax(next(powers, 0.7**40) * weights)
        gaps = rows[:, :k] - (centre := shares @ rows[:, :k])
        trust = 1 / (1 + 2 * k * np.sum(shares**2))
        spread = trust * (shares * gaps.T) @ gaps + (1 - trust) * state["covariance"]
        is_fitted = effective_share(weights) > _USABLE or state["round"] + 1 >= _MOST_FITS
        return {"centre": centre, "covariance": spread, "is_fitted": is_fitted}

    def advanced(state: Progress) -> Progress:
        if not state["is_fitted"]:
            return fitted(state)
        done = state["trace"].shape[1] if "trace" in state else 0
        wanted = 1.1 * done / max(state["share"], 0.01) - done if done else np.inf
        length = int(np.clip(wanted, run.effective / 16, max(run.effective / 4, done / 4))) + 1
        rows, weights = proposed(state, CHAINS * length)
        rows, weights = rows.reshape(CHAINS, length, -1), weights.reshape(CHAINS, length)
        # The chains start from a weighted choice among the first proposals, so none is discarded.
        random = run.random(2, int(state["round"]))
        first = np.arange(CHAINS), np.argmax(weights + random.gumbel(size=weights.shape), axis=1)
        row, weight = state.get("row", rows[first]), state.get("weight", weights[first])
        for i in range(length):
            is_taken = weights[:, i] + random.exponential(size=CHAINS) > weight
            weight = np.where(is_taken, weights[:, i], weight)
            rows[:, i] = row = np.where(is_taken[:, None], rows[:, i], row)
        if not np.isfinite(weight).all():
            raise DivergenceError(f"no proposal has a finite likelihood. {advice(0)}")
        new = chains.extended(state, run, rows[..., np.r_[:k, k + watched]], rows)
        found = chains.evidence(new["trace"])
        total = CHAINS * (done + length)
        goal = run if total < _GENEROUS * run.effective else replace(run, surplus=1)
        if found.share(goal) < 1 and total > _PATIENCE * max(found.ess, goal.effective / 8):
            raise DivergenceError(
                f"the chains do not converge: {total} proposals gave R-hat {found.r_hat:.2f} and "
                f"{found.ess:.0f} effective draws. {advice(found.slowest)}"
            )
        return new | {"row": row, "weight": weight, "share": found.share(goal)}

    state = run.rounds(
        lambda: {"centre": mode, "covariance": covariance, "is_fitted": not k}, advanced
    )
    return chains.thinned(state, run), chains.evidence(state["trace"])
