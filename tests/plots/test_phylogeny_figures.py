import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Rectangle

import doobridge as db
from doobridge.plots.phylomorphospace import components
from doobridge.trees import parse_tree


def history_of(newick, base):
    tree, random = parse_tree(newick), np.random.default_rng(0)
    tips = {tip: base + 0.1 * random.normal(size=base.shape) for tip in tree.tips}
    return db.reconstruct(db.Brownian(0.1), tree, tips, n=100)


@pytest.fixture(scope="module")
def history():
    base = np.array([[0, 0], [2, 0], [1, 1], [2, 3], [-1, 2.0]])
    return history_of("((($a$:1,b:1):0,c:1.5):2,(d:1,e:2):1);", base)


def test_no_two_ancestors_hide_each_other_and_names_stay_text(history):
    figure = db.plots.phylogeny(history, view=db.plots.View(scale_bar="mm"))
    (axes,) = figure.axes
    bars = [bar.txt_label.get_text() for bar in axes.artists if hasattr(bar, "txt_label")]
    assert len(bars) == 2
    assert bars[0] == bars[1] == "1 mm"
    cards = [x.get_bbox() for x in axes.patches if type(x) is Rectangle and x.get_linewidth()]
    assert len(cards) == 3
    assert not any(one.overlaps(other) for k, one in enumerate(cards) for other in cards[:k])
    assert [text.get_parse_math() for text in axes.texts if text.get_text() == "$a$"] == [False]


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_a_band_holds_its_share_of_the_draws(history, level):
    from doobridge.plots.glyphs import Glyphs

    axes, draws = Figure().subplots(), history.values[:, 0]
    glyphs = Glyphs.of(history.values.mean(axis=0), level, "landmarks", None, None)
    glyphs.draw(axes, draws, (3, 4), 2.0, 1.0)
    (band,) = (patch for patch in axes.patches if isinstance(patch, PathPatch))
    inside = band.get_path().contains_points(glyphs.placed(draws, (3, 4), 2.0).reshape(-1, 2))
    assert inside.mean() == pytest.approx(level, abs=3 * np.sqrt(level * (1 - level) / 500))


def test_the_phylomorphospace_keeps_distances_and_joins_the_nodes(history):
    three = history.values[0, :3]
    scores = components(three)[0](three)
    rms = np.sqrt(np.sum((three[0] - three[1]) ** 2, axis=1).mean())
    assert np.linalg.norm(scores[0] - scores[1]) == pytest.approx(rms)
    axes = db.plots.phylomorphospace(history, Figure().subplots())
    ends = np.concatenate(axes.collections[-1].get_segments())
    for node in np.concatenate([line.get_xydata() for line in axes.lines]):
        assert np.linalg.norm(ends - node, axis=1).min() < 1e-9


def test_a_large_tree_stays_on_a_page():
    newick = "(" + ",".join(f"(a{k}:1,b{k}:1):1" for k in range(150)) + ");"
    figure = db.plots.phylogeny(history_of(newick, np.eye(3)))
    assert figure.get_figheight() < 30
    assert 50 < len(figure.axes[0].texts) < 150


def test_posteriors_state_their_interval():
    figure = db.plots.posteriors({"rate[$x]": np.linspace(0, 100, 101)}, level=0.8)
    assert figure.axes[0].get_title() == "50 (80%: 10 to 90)"
    with pytest.raises(db.InputError, match="no parameter"):
        db.plots.posteriors({})


def test_a_deep_lineage_is_animated_up_to_its_tip():
    newick = "(" * 50 + "t:1" + "".join(f",t{k}:1):1" for k in range(50)) + ";"
    history = history_of(newick, np.eye(3))
    film = db.plots.descent(history, "t", kind="open")
    *_, last = film.new_frame_seq()
    (mean,) = film._func(last)
    film._draw_was_started = True
    tip = mean.axes.collections[1]
    np.testing.assert_allclose(mean.get_segments()[0], tip.get_segments()[0])
