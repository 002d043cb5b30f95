"""Which specimens belong to which tip, from their names or one of their labels."""

import re
from dataclasses import dataclass
from typing import Any, final

from doobridge.errors import InputError
from doobridge.shapes.collection import Shapes
from doobridge.shapes.names import listed
from doobridge.shapes.timetable import label_called, labels_of
from doobridge.trees.matching import Matching, spelling
from doobridge.trees.tree import Tree


@final
@dataclass(frozen=True)
class Assignment:
    """members: the specimens of each node that has some, under the tree's name for it.

    `by` says what was matched, and `left_out` holds the specimens that belong to no node.
    """

    members: dict[str, list[str]]
    by: str
    left_out: tuple[str, ...]
    matching: Matching

    @property
    def notes(self) -> list[str]:
        count = sum(map(len, self.members.values()))
        notes = [f"{count} specimens belong to {len(self.members)} taxa of the tree, by {self.by}"]
        if unseen := self.matching.unseen:
            notes.append(f"Predicted, as they have no specimen: {listed(unseen, 20)}")
        return notes + [self.warning] * bool(self.left_out)

    @property
    def warning(self) -> str:
        if not (count := len(self.left_out)):
            return ""
        cause = self.matching.complaint or f"They have no value for {self.by}"
        return f"Left out {count} specimen{'s' * (count > 1)} ({listed(self.left_out)}). {cause}"

    def as_dict(self) -> dict[str, Any]:
        unmatched = self.matching.unmatched
        return {
            "matched_by": self.by,
            "members": self.members,
            "left_out": self.left_out,
            # The search for each is as long as the tree, and nobody mends hundreds by hand.
            "unmatched": dict.fromkeys(unmatched)
            | {name: self.matching.suggestions(name) for name in unmatched[:100]},
            "tips_without_data": self.matching.unseen,
        }


def assign(tree: Tree, shapes: Shapes, label: str | None = None) -> Assignment:
    """By `label`, or else by whichever of the names and labels reaches the most tips."""
    columns = {f"their {own!r}": cells for own, cells in labels_of(shapes).items()}
    if label is not None:
        by = f"their {label_called(label, shapes, '--taxon')!r}"
        columns = {by: columns[by]}
    else:
        # Specimens without names are called by their places, which are not the tips' numbers.
        is_unnamed = list(shapes) == [str(place + 1) for place in range(len(shapes))]
        columns |= {} if is_unnamed and columns else {"their names": {x: x for x in shapes}}
        columns |= _genus_and_species(shapes)
    found = [_assigned(tree, shapes, by, cells) for by, cells in columns.items()]

    def reach(one: Assignment) -> tuple[int, int]:
        return -len(one.matching.unseen), -len(one.left_out)

    best = max(found, key=reach)
    if len(best.members) < 2:
        own = list(dict.fromkeys(columns.get("their names", columns[best.by]).values()))
        doubt = tree.match(own[:3]).complaint.partition(". The tips without")[0]
        raise InputError(
            f"the specimens of {shapes.source} match {len(best.members)} of the tree's tips, which "
            f"are {listed(tree.tips, 5)}. Give each specimen's taxon in a table, with --metadata. "
            f"Of the first few, {doubt or 'all match'}"
        )
    if rivals := [x.by for x in found if reach(x) == reach(best) and x.members != best.members]:
        raise InputError(
            f"the specimens belong to different tips by {best.by} and by {rivals[0]}: choose a "
            "label with --taxon"
        )
    return best


def _genus_and_species(shapes: Shapes) -> dict[str, dict[str, str]]:
    """Museums keep the two halves of a name in two columns."""
    columns = {label.casefold(): cells for label, cells in labels_of(shapes).items()}
    genus, species = columns.get("genus", {}), columns.get("species", {})
    both = {name: f"{genus[name]} {species[name]}" for name in genus if name in species}
    return {"their genus and species": both} if both else {}


def _assigned(tree: Tree, shapes: Shapes, by: str, cells: dict[str, str]) -> Assignment:
    taxa = _without_numbers(tree, list(dict.fromkeys(cells.values())))
    matching = tree.match(taxa.values())
    members: dict[str, list[str]] = {}
    for name, cell in cells.items():
        if taxa[cell] in matching.nodes:
            members.setdefault(tree.names[matching.nodes[taxa[cell]]], []).append(name)
    placed = {name for names in members.values() for name in names}
    return Assignment(members, by, tuple(name for name in shapes if name not in placed), matching)


def _without_numbers(tree: Tree, names: list[str]) -> dict[str, str]:
    """`Felis_catus_07` and `Felis catus AMNH1234` are specimens of the tip `Felis_catus`.

    What follows the tip's name must start with a word that holds a digit, as a subspecies does not.
    """
    taxa, tips = {name: name for name in names}, set(map(spelling, tree.tips))
    for name in tree.match(names).unmatched:
        whole = spelling(name)
        cuts = [gap.start() for gap in re.finditer(r"[ -](?=[^ -]*\d)", whole)]
        taxa[name] = next((whole[:cut] for cut in cuts[::-1] if whole[:cut] in tips), name)
    return taxa
