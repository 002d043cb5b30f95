import itertools

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph

import doobridge as db
from doobridge.trees import parse_tree

CATS = parse_tree("((Felis_catus:1,Felis_chaus:1)Felis:2,('P. leo':0,(sp.1:1):1,sp.2:2):1);")


def test_distances_and_ancestors_are_those_of_the_graph():
    random, parents, lineage = np.random.default_rng(0), [-1], [0]
    for node in range(1, 40):
        del lineage[max(1, len(lineage) - random.integers(3)) :]
        parents.append(lineage[-1])
        lineage.append(node)
    tree = db.Tree(parents, random.uniform(0.1, 1, 40))
    graph = coo_array((tree.lengths[1:], (parents[1:], range(1, 40))), (40, 40))
    far = csgraph.shortest_path(graph.tocsr(), directed=False)
    for (i, a), (j, b) in itertools.product(enumerate(tree.names), repeat=2):
        assert tree.distance(a, b) == pytest.approx(far[i, j])
        assert 2 * tree.depths[tree.node(a, b)] == pytest.approx(far[0, i] + far[0, j] - far[i, j])
    again = parse_tree(tree.newick())
    assert (again.names, again.parents.tolist()) == (tree.names, parents)
    np.testing.assert_array_equal(again.lengths, tree.lengths)


def test_nodes_are_numbered_as_in_ape():
    assert CATS.numbers.tolist() == [6, 7, 1, 2, 8, 3, 9, 4, 5]
    assert CATS.names[CATS.node("p leo", "sp.1")] == "node8"


def test_names_match_across_spaces_case_and_suffixes():
    typed = ["felis catus.JPG.jpg", "FELIS.CHAUS", " P_leo.mrk.json", "sp.1.tps", "felis"]
    found = CATS.match(typed)
    assert list(found.require().values()) == [2, 3, 5, 7, 1]
    assert (found.unseen, found.complaint) == (("sp.2",), "")


def test_what_does_not_match_is_listed_with_suggestions():
    found = CATS.match(["Felis_cattus", "sp.3", "Felis_chaus_07", "dog", "sp.2"])
    assert found.unmatched == ("Felis_cattus", "sp.3", "Felis_chaus_07", "dog")
    assert found.suggestions("Felis_cattus")[0] == "Felis_catus"
    assert found.suggestions("Felis_chaus_07")[0] == "Felis_chaus"
    with pytest.raises(db.InputError, match=r"4 names.*did you mean 'Felis_catus'.*'dog'"):
        found.require()
    with pytest.raises(db.InputError, match=r"no node 'P\. lea' \(did you mean 'P\. leo'"):
        CATS.node("Felis", "P. lea")


def test_a_name_that_fits_two_tips_matches_neither():
    found = parse_tree("(a_b:1,A_B:1);").match(["a b", "A_B"])
    assert (found.nodes, found.suggestions("a b")) == ({"A_B": 2}, ["a_b", "A_B"])


@pytest.mark.parametrize("parents", [[0, 0], [-1, -1], [-1, 0, 0, 1], [-1, 2, 0]])
def test_parents_must_be_in_preorder(parents):
    with pytest.raises(db.InputError, match="preorder"):
        db.Tree(parents, np.ones(len(parents)))
