"""MorphoJ's exported data sets: a specimen in each row, under `RawCoord1` or `ProcCoord1`."""

from functools import partial

from doobridge.errors import InputError
from doobridge.shapes.formats import headings, layouts, wide_table
from doobridge.shapes.formats.body import Body
from doobridge.shapes.formats.record import Record

# Three points in 2-D. Fewer such headings are the axes of one point.
_LEAST = 6


def coordinate_columns(header: list[str], line: int) -> list[list[int]]:
    """The columns of each set of coordinates, with the raw ones first."""
    sets = {
        stem: numbers
        for stem, numbers in headings.series(header).items()
        if stem.endswith(("coord", "coords", "coordinate")) and len(numbers) >= _LEAST
    }
    for stem, numbers in sets.items():
        first = min(*numbers.values(), 1)
        for expected, number in enumerate(sorted(numbers.values()), int(first)):
            if number != expected:
                raise InputError(
                    f"line {line}: {stem} {min(expected, number):g} is absent or twice"
                )
    return [headings.by_number(sets[stem]) for stem in sorted(sets, key=lambda s: "raw" not in s)]


def read(body: Body, sets: list[list[int]], layout: str | None) -> list[Record]:
    """The headings do not give the dimension, but Procrustes coordinates are centred in it."""
    count, every = len(sets[0]), [column for columns in sets for column in columns]
    body.refuse_short_rows(every)
    told = {layouts.dimension(body.numbers(own)) for own in sets if len(own) == count} - {None}
    readings: layouts.Readings = {
        f"rows-{d}d": (
            layouts.described(len(body.rows), count // d, d),
            partial(wide_table.read_flat, body, sets[0], d, every),
        )
        for d in layouts.dimensions(count)
    }
    doubt = f"its {count} coordinates " + (
        "may be points in 2-D or 3-D" if readings else "are points in neither 2-D nor 3-D"
    )
    return layouts.settle(
        readings, layout, doubt, f"rows-{told.pop()}d" if len(told) == 1 else None
    )
