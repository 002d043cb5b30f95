"""Tidy tables of results, for R or a spreadsheet."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from doobridge.shapes.formats.tables import _quoted


def write_table(header: Sequence[str], rows: Iterable[Sequence[Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.write(",".join(x if x.isidentifier() else _quoted(x) for x in header) + "\n")
        stream.writelines(",".join(map(_quoted, row)) + "\n" for row in rows)


def band_header(d: int) -> list[str]:
    axes = ["value"] if d == 1 else "xyz"[:d] if d <= 3 else [f"x{k + 1}" for k in range(d)]
    return ["point", *(axis + end for end in ("", "_sd", "_low", "_high") for axis in axes)]


def band_rows(
    draws: np.ndarray, level: float, points: np.ndarray, mean: np.ndarray | None = None
) -> Iterator[list[Any]]:
    """Of `(n, points, d)` draws: the mean, the deviation and the quantiles of each coordinate."""
    draws = np.asarray(draws[:, points], float)
    centre = draws.mean(axis=0) if mean is None else mean[points]
    limits = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    columns = np.hstack([centre, draws.std(axis=0, ddof=len(draws) > 1), *limits])
    return ([int(point) + 1, *row] for point, row in zip(points, columns.tolist(), strict=True))
