import sys

import numpy as np
import pytest

import doobridge as db
from doobridge.trees import parse_tree

TAXA = "#NEXUS\nbegin taxa; dimensions ntax=3; taxlabels A B C; end;\n"
SAME = {
    "plain": "((A:1,B:2.5):3,C:4);",
    "no semicolon": "((A:1,B:2.5):3,C:4)\n",
    "spaces": " ( (A : 1, B: 25e-1 ) :3 ,\r\n\tC:4 ) ;\r\n\r\n",
    "wrapped": "((A:1,B:2\n.5):3,C:4);",
    "title": "Birds (2020), dated\n\n((A:1,B:2.5):3,C:4);",
    "quoted by a spreadsheet": '"((A:1,B:2.5):3,C:4);"\n',
    "decimal commas": "((A:1,B:2,5):3,0,C:4);",
    "quotes": "(('A':1,\"B\":2.5):3,‘C’:4);",
    "root edge": "[&R] ((A:1,B:2.5):3,C:4):7;",
    "supports": "((A:1,B:2.5)95/100:3,C:4)1.0;",
    "one support": "((A:1,B:2.5)95:3,C:4);",
    "annotations": "((A[&rate=1,hpd={1,2},n='x']:1,B:[&x=(1;]2.5)[a [b]]:3[&&NHX:S=y],[c]C:4);",
    "twice": "((A:1,B:2.5)0.9:3,C:4);\n((A:1,B:2.5):3,C:4);",
    "nexus": TAXA + "begin trees; tree * t = [&R] ((A:1,B:2.5):3,C:4); end;",
    "translated": "#nexus\nBEGIN TREES; TRANSLATE 7 A, 1 'B', 2 \"C\";\n"
    "TREE t [&lnP=-1] = ((7[&h={0,1}]:1,1:2.5):3,2:4);\nEND;\nbegin figtree; set a=1; end;",
    "numbered by the taxa": TAXA + "begin trees; tree t = ((1:1,2:2.5):3,3:4); end;",
    "MCMCTree": "#NEXUS\nBEGIN TREES;\n UTREE 1 = ((A: 1, B: 2.5) [&95%={1, 2}]: 3, C: 4);\nEND;",
}


@pytest.mark.parametrize("spelling", SAME)
def test_every_spelling_gives_the_same_tree(spelling):
    tree = parse_tree(SAME[spelling])
    assert tree.names == ("node4", "node5", "A", "B", "C")
    assert tree.parents.tolist() == [-1, 0, 1, 1, 0]
    assert tree.lengths.tolist() == [0, 3, 1, 2.5, 4]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_are_kept_as_written(tmp_path, encoding):
    text = "('a, (b):c;[d]':1,'it''s':1,Homo sapiens:1,O'Neill_sp.=2:0,Peña:1,a:1,A:1,12:1)R;"
    (tmp_path / "tree").write_text(text, encoding)
    tree = db.read_tree(tmp_path / "tree")
    tips = "a, (b):c;[d]", "it's", "Homo sapiens", "O'Neill_sp.=2", "Peña", "a", "A", "12"
    assert tree.names == ("R", *tips) == parse_tree(tree.newick()).names


def test_labels_of_inner_nodes_are_names_only_if_they_tell_nodes_apart():
    assert parse_tree("(((A:1)x:1,B:1)x:1,(C:1,D:1)E:1)A;").names[:3] == ("node5", "node6", "node7")
    assert parse_tree("((A:1,B:1)12:1,C:1)11;").names[:2] == ("11", "12")
    assert parse_tree("((A:1,B:1)node4:1,C:1);").names[:2] == ("node_4", "node4")


def test_a_tree_may_be_thousands_deep():
    limit, depth = sys.getrecursionlimit(), 5000
    tree = parse_tree("(" * depth + "t:1" + "".join(f",t{k}:1):1" for k in range(depth)) + ";")
    assert tree.distance("t", f"t{depth - 1}") == depth + 1
    assert tree.newick().count("(") == depth
    assert sys.getrecursionlimit() == limit


def test_one_of_several_trees_is_chosen_by_its_number():
    text = "(A:1,B:1);\n(A:1,B:2);"
    assert [parse_tree(text, which).distance("A", "B") for which in (1, 2)] == [2, 3]
    with pytest.raises(db.InputError, match="no tree number 3"):
        parse_tree(text, 3)


def test_an_unrooted_tree_is_noted():
    assert "unrooted" in parse_tree("[&U] (A:1,B:1,C:1);").notes[0]
    assert not parse_tree("(A:1,B:1,C:1);").notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("((A,B),C);", "no branch lengths"),
        ("((A:1,B:1),C:1);", "1 of its 4 branches have no length.*ancestor of 'A' and 'B'"),
        ("((A:1,B:-0.5):1,C:1);", "branch to 'B' has length -0.5"),
        ("(A:1,B:inf);", "branch to 'B' has length inf"),
        ("(A:0,B:0);", "length is zero"),
        ("(A:1,B:1x);", "1x"),
        ("(A:1,A:2);", "more than one node named 'A'"),
        (TAXA + "begin trees; tree t = (A:1,A:2); end;", "more than one tip is named 'A'"),
        ("(A:1,B:1);(A:1,B:2);", "several different trees"),
        ("((A:1,B:1):1,C:1;", "not a whole"),
        ("(A:1,B:1)):1,C:1);", "not a whole"),
        ("((A:1,B:1):1,C:", "not a whole"),
        ("(A:1,B:1);\n(A:1,B", "not a whole"),
        (TAXA + "begin trees; tree t = ((A:1,B:1):1,", "not a whole"),
        (TAXA, "found no tree"),
        ("", "found no tree"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("LM=3\n0 0\n1 1\n2 0\n", "found no tree"),
        ("<phyloxml><name>(a)</name></phyloxml>", "found no tree"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.tre").write_text(text)
    with pytest.raises(db.InputError, match=rf"bad\.tre: .*{cause}"):
        db.read_tree(tmp_path / "bad.tre")


def test_the_real_trees(data):
    cats = db.read_tree(data / "felid_mandibles/tree.nwk")
    assert (len(cats.tips), len(cats)) == (83, 164)
    assert np.sum(cats.depths[cats.is_tip] < cats.depths.max() - 0.02) == 40
    assert db.read_tree(data / "tyrannus_tails/tree.nwk").tips[-1] == "T. savana"
