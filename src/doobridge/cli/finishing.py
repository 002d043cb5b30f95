"""What a command does to the ends before it bridges them, and to the paths afterwards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np

import doobridge as db
from doobridge.cli.ends import Ends
from doobridge.cli.outputs import tell
from doobridge.shapes import Kind, radius
from doobridge.shapes.finishing import Sizes, grown, shares_of, superimposed_path
from doobridge.shapes.outlines import untangled

# In radii: how far a point may move where the error of a mean has made an outline meet itself.
_MENDING = 0.1


@final
@dataclass(frozen=True, eq=False)
class Finishing:
    """By default, nothing. `sizes` and `errors` are those of the starts and of the targets."""

    superimposes: bool = False
    sizes: tuple[Sizes, Sizes] | None = None
    errors: tuple[np.ndarray | None, np.ndarray | None] = (None, None)

    @classmethod
    def of(
        cls, ends: Ends, how: dict[str, Any], exact_means: bool, like: np.ndarray | None = None
    ) -> Self:
        """`how` has the keywords of `prepare`. All take the size of `like` or the starts."""
        aligned, sizes = bool(how.get("align")), None
        if aligned and how["keep_size"]:
            like = ends.starts.mean(axis=0) if like is None else like
            sizes = Sizes.of(ends.starts, like), Sizes.of(ends.targets, like)
        made = cls(aligned, sizes, (None, None) if exact_means else ends.errors)
        if sizes is not None:
            tell(f"Bridged at one size, which then grows steadily to {made.growth:.3g} times that")
        if made.has_errors:
            tell("The paths' ends vary by the standard error of a group's mean (see --exact-means)")
        return made

    @property
    def growth(self) -> float:
        return 1.0 if self.sizes is None else float(self.sizes[1].factors.mean())

    @property
    def has_errors(self) -> bool:
        return any(error is not None for error in self.errors)

    def summary(self) -> dict[str, Any]:
        errors = [
            0.0 if x is None else float(np.sqrt(np.sum(x**2, (0, -1)).mean())) for x in self.errors
        ]
        return {"shape_alone": self.superimposes, "growth": self.growth, "standard_errors": errors}

    def to_bridge(self, ends: Ends) -> Ends:
        if self.sizes is None:
            return ends
        first, last = self.sizes
        return replace(ends, starts=first.shrunk(ends.starts), targets=last.shrunk(ends.targets))

    def applied(self, blocks: Iterable["db.Paths"], ends: Ends, seed: int) -> Iterator["db.Paths"]:
        """The paths are the same whatever the blocks' size."""
        random = np.random.default_rng([seed, 1])
        is_outline = ends.kind is Kind.CLOSED and ends.starts.shape[-1] == 2
        for block in blocks:
            shares, mended = shares_of(block.times), 0
            mends = self.has_errors and is_outline and block.crossing is not None
            for k, path in enumerate(block.values if self.superimposes or self.has_errors else ()):
                pair = (0, 0) if block.pairs is None else block.pairs[k]
                if self.superimposes:
                    path[:] = superimposed_path(path, shares)
                if self.sizes is not None:
                    path[:] = grown(path, shares, self.sizes, pair)
                for error, weights in zip(self.errors, (1 - shares, shares), strict=True):
                    if error is not None:
                        move = np.tensordot(random.normal(size=len(error)), error, 1)
                        path += np.multiply.outer(weights.ravel(), move)
                if mends:
                    simple = untangled(path, _MENDING * radius(path[0]))
                    mended += int((simple != path).any(axis=(1, 2)).sum())
                    path[:] = simple
            crossing = None if mends else block.crossing
            yield replace(block, untangled=block.untangled + mended, crossing=crossing)
