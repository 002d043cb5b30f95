"""Unique names for specimens, and help with mistyped ones."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

# Of the images and the shape files after which specimens are named.
FILE_SUFFIX = re.compile(
    r"(\.(jpe?g|png|tiff?|bmp|gif|ply|obj|stl|vtk|fcsv|mrk|json|pts|pp|tps|txt|csv)){1,3}$", re.I
)


def composed(name: str) -> str:
    """In Unicode's NFC, the one form in which names are kept: macOS writes é as two characters."""
    return unicodedata.normalize("NFC", name)


def unique_names(choices: Sequence[Sequence[str]]) -> list[str]:
    """For each specimen, the first of its choices that no other has, or else its position."""
    names, taken = [""] * len(choices), {""}
    for rank in range(max(map(len, choices))):
        offered = [own[rank] if rank < len(own) else "" for own in choices]
        counts = Counter(filter(None, offered))
        # Where most repeat, as IDs do in files that were joined, the rest are unique by chance.
        if 2 * sum(count == 1 for count in counts.values()) < counts.total():
            continue
        for index, name in enumerate(offered):
            if not names[index] and counts[name] == 1 and name not in taken:
                names[index] = name
                taken.add(name)
    for index in range(len(names)):
        if not names[index]:
            name = str(index + 1)
            while name in taken:
                name += "_"
            names[index] = name
            taken.add(name)
    return names


def loosely(name: str) -> str:
    """Without what people leave out or vary: case, a file's suffix, and the kind of space."""
    bare = FILE_SUFFIX.sub("", composed(name.strip().casefold()))
    return re.sub(r"[\s_]+", " ", bare)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not there."""
    names = {loosely(name): name for name in known}
    within = [name for name in names if loosely(typed) in name]
    close = list(dict.fromkeys(within[:3] + difflib.get_close_matches(loosely(typed), names)))
    if close:
        return f"did you mean {' or '.join(repr(names[name]) for name in close[:3])}?"
    return f"it has {listed(list(names.values()))}"


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names if len(names) <= most else [*names[: most - 2], "...", names[-1]])


def printable(text: str) -> str:
    """With a space for each character that would steer a terminal or break a figure."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
