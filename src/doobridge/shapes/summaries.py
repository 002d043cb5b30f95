"""Posteriors of shapes as files: their means in TPS, and a tidy table with their intervals."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, final

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.shapes import outlines
from doobridge.shapes.formats.tables import _quoted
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


def write_summaries(path: AnyPath, summaries: Iterable[Summary]) -> None:
    """In `.csv`, a row for each shape and point. In any other format of shapes, the means."""
    if Path(path).suffix.lower() != ".csv":
        write_shapes(path, {one.name: one.mean for one in summaries})
        return
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(_rows(summaries))


def _rows(summaries: Iterable[Summary]) -> Iterator[str]:
    for place, one in enumerate(summaries):
        if one.mean.ndim != 2 or (d := one.mean.shape[1]) > 3:
            raise InputError("a table holds points in up to three dimensions: use .npz")
        if not place:
            axes = ["value"] if d == 1 else list("xyz"[:d])
            spreads = [f"{axis}_{what}" for what in ("sd", "low", "high") for axis in axes]
            yield ",".join(["id", *map(_quoted, one.labels), "point", *axes, *spreads]) + "\n"
        start = "".join(f"{_quoted(cell)}," for cell in (one.name, *one.labels.values()))
        for point, row in enumerate(np.hstack([one.mean, one.sd, one.low, one.high]).tolist(), 1):
            yield f"{start}{point},{','.join(map(repr, row))}\n"
