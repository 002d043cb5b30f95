import numpy as np
import pytest

import doobridge as db
from doobridge.shapes.formats.record import Record
from doobridge.trees import parse_tree
from doobridge.trees.assigning import assign

TREE = parse_tree("((Felis_catus:1,Felis_chaus:1)Felis:1,Lynx_lynx:2);")


def specimens(names, **columns):
    records = [
        Record(np.eye(3), names=(name,), labels={key: own[k] for key, own in columns.items()})
        for k, name in enumerate(names)
    ]
    return db.Shapes.of(records, "test", "test")


def test_a_specimen_is_named_after_its_taxon_and_a_subspecies_is_not():
    names = [
        "felis catus 1.jpg",
        "Felis_catus_AMNH12",
        "Lynx_lynx-3",
        "Felis_catus_x",
        "Felis_caus",
    ]
    found = assign(TREE, specimens(names))
    assert found.members == {"Felis_catus": names[:2], "Lynx_lynx": names[2:3]}
    assert found.left_out == tuple(names[3:])
    assert "did you mean 'Felis_chaus'" in found.warning
    assert found.as_dict()["tips_without_data"] == ("Felis_chaus",)


def test_the_label_that_reaches_most_tips_is_used():
    shapes = specimens("abc", Genus=["Felis", "Felis", "Lynx"], Species=["chaus", "catus", "lynx"])
    members = {"Felis_chaus": ["a"], "Felis_catus": ["b"], "Lynx_lynx": ["c"]}
    assert assign(TREE, shapes).members == members


def test_labels_that_disagree_or_miss_are_refused():
    shapes = specimens("abc", old=TREE.tips, new=TREE.tips[::-1])
    with pytest.raises(db.InputError, match="different tips by their 'old' and by their 'new'"):
        assign(TREE, shapes)
    assert assign(TREE, shapes, "NEW").members["Lynx_lynx"] == ["a"]
    with pytest.raises(db.InputError, match=r"match 0 of the tree's tips.*--metadata"):
        assign(TREE, specimens("abc"))
