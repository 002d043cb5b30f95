"""Results as files: the means of shapes in TPS, and tidy tables for R or a spreadsheet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self, final

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.shapes import outlines
from doobridge.shapes.formats.tables import quoted
from doobridge.shapes.writing import write_shapes
from doobridge.storage.files import AnyPath, replacing


@final
@dataclass(frozen=True, eq=False)
class Summary:
    """Of one shape's draws: four `(points, d)` arrays. `labels` become columns of its table."""

    name: str
    labels: Mapping[str, Any]
    mean: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(
        cls,
        name: str,
        labels: Mapping[str, Any],
        draws: np.ndarray,
        level: float,
        mean: np.ndarray | None = None,
        variance: np.ndarray | None = None,
        is_outline: bool = False,
    ) -> Self:
        """A Gaussian's exact `mean` and `variance`, where given, replace those of the draws."""
        from scipy.special import ndtri

        mean = draws.mean(axis=0) if mean is None else mean
        if variance is None:
            sd = draws.std(axis=0, ddof=int(len(draws) > 1))
            low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        else:
            sd = np.sqrt(np.maximum(variance, 0))
            low, high = (mean + sign * ndtri((1 + level) / 2) * sd for sign in (-1, 1))
        if is_outline and mean.shape[1] == 2:
            # The mean of outlines that do not cross themselves may yet do so.
            mean = outlines.untangled(mean[None], radius(mean))[0]
        return cls(name, labels, mean, sd, low, high)

    def rows(self, points: Iterable[int] | None = None) -> Iterator[list[Any]]:
        """For `band_header`, with a row for each of the `points`, or of all."""
        table = np.hstack([self.mean, self.sd, self.low, self.high]).tolist()
        return ([k + 1, *table[k]] for k in (range(len(table)) if points is None else points))


def band_header(d: int) -> list[str]:
    axes = ["value"] if d == 1 else "xyz"[:d] if d <= 3 else [f"x{k + 1}" for k in range(d)]
    return ["point", *(axis + end for end in ("", "_sd", "_low", "_high") for axis in axes)]


def write_table(header: Sequence[str], rows: Iterable[Sequence[Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.write(",".join(x if x.isidentifier() else quoted(x) for x in header) + "\n")
        stream.writelines(",".join(map(quoted, row)) + "\n" for row in rows)


def write_summaries(path: AnyPath, summaries: Iterable[Summary]) -> None:
    """In `.csv`, a row for each shape and point. In any other format of shapes, the means."""
    if Path(path).suffix.lower() != ".csv":
        write_shapes(path, {one.name: one.mean for one in summaries})
        return
    first = next(summaries := iter(summaries))
    if first.mean.ndim != 2:
        raise InputError("a table holds a list of points, not a grid: use .npz")
    every = chain([first], summaries)
    rows = ([one.name, *one.labels.values(), *row] for one in every for row in one.rows())
    with replacing(path) as draft:
        write_table(["id", *first.labels, *band_header(first.mean.shape[1])], rows, draft)
