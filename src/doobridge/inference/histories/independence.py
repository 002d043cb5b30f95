"""Metropolis chains over the parameters' scores, whose proposals do not depend on their states.

The likelihood may be exact, or an unbiased estimate that comes with a path (Andrieu, Doucet and
Holenstein, 2010). Proposals are independent, so they are evaluated in batches. They come from a
mixture of Student's t laws, which rounds of importance sampling first fit to the posterior: one
wide law, local ones that follow a curved ridge or a tail towards zero, and patches on what is left.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import special

from doobridge.errors import DivergenceError
from doobridge.inference.histories import chains
from doobridge.inference.histories.chains import CHAINS, Evidence, Progress, Run
from doobridge.inference.histories.parameters import WIDEST
from doobridge.inference.metropolis import accepted
from doobridge.numerics.weights import effective_share, log_mean, tempering

# Tails this heavy outlast those of the posterior, which are no heavier than the normal prior's.
_FREEDOM = 5
# Proposals in a round of fitting, for each parameter and one more; and the most rounds.
_FITTING, _MOST_FITS = 48, 20
# A fit is good enough once this share of its proposals is effective.
_USABLE = 0.25
# The local laws, the share of the posterior that each spans, and the wide law's share of proposals.
_LOCAL, _NEIGHBOURS, _WIDE = 24, 0.15, 0.3
# The further laws that go where those fall shortest, and the share of proposals that each adds.
_PATCHES, _PATCH = 12, 0.04
# Chains that need this many proposals for an effective draw start again, from a better fit, at most
# that many times.
_SLOW, _MOST_RESTARTS = 30, 4
# Chains give up when this many proposals have not made one effective draw.
_PATIENCE = 150
# They forgo their surplus after this many proposals for each effective draw that they aim at.
_GENEROUS = 6

# From scores and a generator to log likelihoods, and what was drawn with each.
Evaluate = Callable[
    [Float[np.ndarray, "m k"], np.random.Generator],
    tuple[Float[np.ndarray, " m"], Float[np.ndarray, "m drawn"]],
]


class Mixture(NamedTuple):
    """Student's t laws `centre + root white`, which make these shares of the proposals."""

    centres: Float[np.ndarray, "laws k"]
    roots: Float[np.ndarray, "laws k k"]
    shares: Float[np.ndarray, " laws"]

    def draw(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "count k"]:
        laws = random.choice(len(self.centres), count, p=self.shares)
        white = random.normal(size=(count, self.centres.shape[1], 1))
        white /= np.sqrt(random.chisquare(_FREEDOM, (count, 1, 1)) / _FREEDOM)
        return self.centres[laws] + (self.roots[laws] @ white)[..., 0]

    def log_density(self, scores: np.ndarray) -> Float[np.ndarray, " count"]:
        """But for a constant."""
        white = np.linalg.solve(self.roots, scores.T - self.centres[..., None])
        logs = -(_FREEDOM + scores.shape[1]) / 2 * np.log1p(np.sum(white**2, axis=1) / _FREEDOM)
        volumes = np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1) - np.log(self.shares)
        return special.logsumexp(logs - volumes[:, None], axis=0)

    def refitted(self, pool: Float[np.ndarray, "count k+2"], random: np.random.Generator) -> Self:
        """To rows of proposals, their log posteriors and their log weights.

        Flattened weights take a step that enough of them support. The first law is the wide one.
        """
        scores, k = pool[:, :-2], pool.shape[1] - 2
        # Ionides's truncation, or one early proposal could outweigh all the later ones.
        weights = np.minimum(pool[:, -1], log_mean(pool[:, -1])[0] + np.log(len(pool)) / 2)
        enough = min(_FITTING * (k + 1), len(scores)) * _USABLE / 2 / len(scores)
        power = tempering(weights, enough)
        shares = special.softmax(power * weights)

        def law(own: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own = own / own.sum()
            gaps, trust = scores - own @ scores, 1 / (1 + k * own @ own)
            return own @ scores, np.linalg.cholesky(
                trust * (own * gaps.T) @ gaps + (1 - trust) * old @ old.T
            )

        laws = [law(shares, self.roots[0])]
        if power < 1:
            return type(self)(*(x[None] for x in laws[0]), np.ones(1))  # type: ignore[call-arg]
        white = np.linalg.solve(laws[0][1], scores.T).T
        for middle in random.choice(len(scores), _LOCAL, p=shares):
            order = np.argsort(np.sum((white - white[middle]) ** 2, axis=1))
            near = np.zeros(len(scores))
            near[order] = shares[order] * (np.cumsum(shares[order]) - shares[order] < _NEIGHBOURS)
            centre, root = law(near, laws[0][1] / 2)
            laws.append(((centre + scores[middle]) / 2, root))
        own = np.append(_WIDE, np.full(_LOCAL, (1 - _WIDE) / _LOCAL))
        mixture = type(self)(*map(np.array, zip(*laws, strict=True)), own)  # type: ignore[call-arg]
        # A chain would stick where this mixture is thinnest, as in a narrow arm of the posterior.
        for _ in range(_PATCHES):
            worst = np.argmax(pool[:, -2] - mixture.log_density(scores))
            patch = scores[[worst]], mixture.roots[:1] / 2, np.array([_PATCH])
            mixture = type(self)(*map(np.concatenate, zip(mixture, patch, strict=True)))
        return mixture._replace(shares=mixture.shares / mixture.shares.sum())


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

    def proposed(state: Progress, count: int) -> tuple[np.ndarray, np.ndarray, Progress]:
        """Rows, their log weights, and the pool of all proposals with these added."""
        random, mixture = run.random(1, int(state["round"])), _mixture(state)
        scores = mixture.draw(count, random)
        logs, drawn = evaluate(np.clip(scores, -WIDEST, WIDEST), random)
        weights = np.where(np.isfinite(logs), logs, -np.inf) - np.sum(scores**2, axis=1) / 2
        if not np.isfinite(weights.max()):
            raise DivergenceError(f"no proposal has a finite likelihood. {advice(k)}")
        logs, weights = weights, weights - mixture.log_density(scores)
        pool = np.vstack([state["pool"], np.column_stack([scores, logs, weights])])
        return np.hstack([scores.astype(drawn.dtype), drawn]), weights, {"pool": pool}

    def refitted(state: Progress, pool: np.ndarray) -> Progress:
        return _mixture(state).refitted(pool, run.random(2, int(state["round"])))._asdict()

    def advanced(state: Progress) -> Progress:
        if not state["is_fitted"]:
            _, weights, new = proposed(state, _FITTING * (k + 1))
            is_fitted = effective_share(weights) > _USABLE or state["round"] + 1 >= _MOST_FITS
            return new | refitted(state, new["pool"]) | {"is_fitted": is_fitted}
        done = state["trace"].shape[1] if "trace" in state else 0
        wanted = 1.1 * done / max(state["share"], 0.01) - done if done else np.inf
        length = int(np.clip(wanted, run.effective / 16, max(run.effective / 4, done / 4))) + 1
        rows, weights, new = proposed(state, CHAINS * length)
        # The chains start from a weighted choice among the first proposals, so none is discarded.
        random = run.random(2, int(state["round"]))
        first = np.argmax(weights + random.gumbel(size=(CHAINS, len(weights))), axis=1)
        row, weight = (state["row"], state["weight"]) if done else (rows[first], weights[first])
        rows = np.hstack([row[:, None], rows.reshape(CHAINS, length, -1)])
        weights = np.column_stack([weight, weights.reshape(CHAINS, length)])
        held = np.arange(CHAINS)[:, None], accepted(weights, random)[:, 1:]
        rows, weight = rows[held], weights[held][:, -1]
        new |= chains.extended(state, run, rows[..., np.r_[:k, k + watched]], rows)
        found, total = chains.evidence(new["trace"]), CHAINS * (done + length)
        goal = run if total < _GENEROUS * run.effective else replace(run, surplus=1)
        cost = total / max(found.ess, goal.effective / 8) * (found.share(goal) < 1)
        if k and cost > _SLOW and state["restarts"] < _MOST_RESTARTS:
            empty = {name: new[name][:, :0] for name in ("trace", "kept")}
            again = {"stride": 1, "restarts": state["restarts"] + 1}
            return new | refitted(state, new["pool"]) | empty | again
        if cost > _PATIENCE:
            raise DivergenceError(
                f"the chains do not converge: {total} proposals gave R-hat {found.r_hat:.2f} and "
                f"{found.ess:.0f} effective draws. {advice(found.slowest)}"
            )
        return new | {"row": rows[:, -1], "weight": weight, "share": found.share(goal)}

    first = Mixture(mode[None], np.linalg.cholesky(covariance)[None], np.ones(1))._asdict()
    first |= {"pool": np.zeros((0, k + 2)), "is_fitted": not k, "restarts": 0}
    state = run.rounds(lambda: first, advanced)
    return chains.thinned(state, run), chains.evidence(state["trace"])


def _mixture(state: Progress) -> Mixture:
    return Mixture(*(state[name] for name in Mixture._fields))
