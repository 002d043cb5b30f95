"""The result of a calibration, and the rule that turns an error into a verdict."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, final

import numpy as np
from scipy import special

from doobridge.domains import Shape

Verdict = Literal["passed", "inconclusive", "failed"]
_ORDER: tuple[Verdict, ...] = ("passed", "inconclusive", "failed")

# What the time step and the operator may leave in a right model.
TOLERANCE = 0.03
# The chances that noise alone puts one row in doubt, which is three standard errors, or fails it.
_DOUBT, _FALSE_ALARM = 0.0027, 4e-5


@final
@dataclass(frozen=True)
class Statistic:
    """`error` is the bridges' value less the truth, as a share of the truth or in deviations.

    It fails where that is more than `allowed`. `is_doubtful` says that it is more than chance
    easily explains, and `detail` where a scan found it.
    """

    name: str
    time: float
    error: float
    standard_error: float
    allowed: float
    verdict: Verdict
    is_doubtful: bool
    detail: str = ""

    @classmethod
    def judged(
        cls,
        name: str,
        time: float,
        error: float,
        standard_error: float,
        n: int,
        *,
        matters: float = np.inf,
        tolerance: float = TOLERANCE,
        among: int = 1,
        detail: str = "",
    ) -> Self:
        """From `n` pairs, as the worst `among` that many. To pass it must exclude `matters`."""
        scores = -special.stdtrit(n - 1, np.array([_DOUBT, _FALSE_ALARM]) / (2 * among))
        usual, allowed = (tolerance + scores * standard_error).tolist()
        is_doubtful = not abs(error) <= usual
        is_open = is_doubtful or abs(error) + 2 * standard_error > matters
        verdict = _ORDER[int(is_open) if abs(error) <= allowed else 2]
        return cls(name, time, error, standard_error, allowed, verdict, is_doubtful, detail)

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __str__(self) -> str:
        name = f"{self.name} ({self.detail})" if self.detail else self.name
        return f"{name} {self.error:+.1%} ± {self.standard_error:.1%} at time {self.time:g}"


@final
@dataclass(frozen=True)
class Calibration:
    """The report of `Model.check`. Printing it gives a table.

    `statistics` are averages over the whole state, and each of `scans` is the worst of many
    narrower comparisons. Both have a row for each of `times`. `report[name]` is the worst row of
    that name, and `report[name, time]` the one at that time.
    """

    statistics: tuple[Statistic, ...]
    scans: tuple[Statistic, ...]
    n: int
    points: Shape
    times: tuple[float, ...]

    @property
    def rows(self) -> tuple[Statistic, ...]:
        return self.statistics + self.scans

    @property
    def time(self) -> float:
        """The middle one of `times`."""
        return self.times[len(self.times) // 2]

    @property
    def verdict(self) -> Verdict:
        """It is "inconclusive" if the sample is too small to exclude an error that matters."""
        return max((row.verdict for row in self.rows), key=_ORDER.index)

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def is_doubtful(self) -> bool:
        """Whether there is a sign of an error, as against a mere lack of paths."""
        return any(row.is_doubtful for row in self.rows)

    @property
    def worst(self) -> Statistic:
        """The row nearest to failing. A scan counts only if it found something."""
        return _worst([*self.statistics, *(row for row in self.scans if row.is_doubtful)])

    @property
    def summary(self) -> str:
        line = (
            f"{self.verdict}: {self.n} paths on {' × '.join(map(str, self.points))} points at "
            f"time{'s' * (len(self.times) > 1)} {', '.join(f'{time:g}' for time in self.times)}"
        )
        if self.is_doubtful:
            return f"{line}; {self.worst}"
        return line if self.passed else f"{line} show no error, but are too few to exclude one"

    def __getitem__(self, key: str | tuple[str, float]) -> Statistic:
        name, time = (key, None) if isinstance(key, str) else key
        rows = [row for row in self.rows if row.name == name]
        if not (
            rows := [row for row in rows if time is None or np.isclose(row.time, time, atol=0)]
        ):
            raise KeyError(key)
        return _worst(rows)

    def as_dict(self) -> dict[str, Any]:
        rows = {
            name: [asdict(row) | {"passed": row.passed} for row in getattr(self, name)]
            for name in ("statistics", "scans")
        }
        about = {"n": self.n, "points": self.points, "time": self.time, "times": self.times}
        verdict = {"passed": self.passed, "verdict": self.verdict}
        return verdict | about | rows | {"tolerance": TOLERANCE}

    def __str__(self) -> str:
        def cell(row: Statistic) -> str:
            mark = {"passed": "", "inconclusive": "?", "failed": "FAILED"}[row.verdict]
            # The worst of many is large by chance alone, and would only alarm.
            if row in self.scans and not row.is_doubtful:
                return f"{'none found':>17} {mark:6}"
            return f"{row.error:>+9.1%} ± {row.standard_error:>5.1%} {mark:6}"

        table = {"statistic": "".join(f"{f'time {time:g}':>17}{'':7}" for time in self.times)}
        for name in dict.fromkeys(row.name for row in self.rows):
            cells = {row.time: cell(row) for row in self.rows if row.name == name}
            table[name] = "".join(f"{cells.get(time, ''):24}" for time in self.times)
        lines = [f"{name:<10}{cells}".rstrip() for name, cells in table.items()]
        return "\n".join([*lines, self.summary])


def _worst(rows: list[Statistic]) -> Statistic:
    def badness(row: Statistic) -> tuple[bool, bool, int, float]:
        share = abs(row.error) / row.allowed if row.allowed else np.inf
        return row.verdict == "failed", row.is_doubtful, _ORDER.index(row.verdict), share

    return max(rows, key=badness)
