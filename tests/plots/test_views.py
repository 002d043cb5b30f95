import io
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

import doobridge as db
from benchmark.organisms import wings
from doobridge.plots.canvas import Canvas
from doobridge.plots.view import View

START, TARGET = wings(2)
TIMES = np.linspace(0, 1, 3)


def bridges(seed=0, spread=0.03, start=START, target=TARGET):
    noise = spread * np.random.default_rng(seed).normal(size=(64, *start.shape))
    ends = [np.broadcast_to(end, noise.shape) for end in (start, target)]
    return SimpleNamespace(
        times=TIMES, values=np.stack([ends[0], (start + target) / 2 + noise, ends[1]], axis=1)
    )


def colours(paths):
    coloured = db.plots.uncertainty(paths, Figure().subplots()).collections[1]
    return coloured.norm(coloured.get_array())


def test_the_uncertainty_map_shows_a_real_pattern_and_not_that_of_the_seed():
    assert max(np.ptp(colours(bridges(seed))) for seed in range(5)) < 0.05
    real = 0.03 * (1.5 + np.sin(np.linspace(0, 6, 40)))[:, None]
    maps = [colours(bridges(seed, real)) for seed in range(5)]
    assert np.corrcoef([*maps, real.ravel()]).min() > 0.9
    assert np.ptp(maps[0]) > 0.6


def test_a_view_magnifies_flips_links_and_measures():
    view = View(flip_y=True, magnify=5, links=[(0, 20)], scale_bar="$mm")
    axes = db.plots.band(bridges(), Figure().subplots(), view=view)
    drawn = [segment for own in axes.collections for segment in own.get_segments()]
    far = START + 5 * (TARGET - START)
    assert any(x.shape == (41, 2) and np.allclose(x[:40], far) for x in drawn)
    assert any(x.shape == (2, 2) and np.allclose(x, far[[0, 20]]) for x in drawn)
    assert axes.yaxis_inverted()
    assert [text.get_text() for text in axes.texts] == ["differences × 5"]
    assert axes.artists[0].txt_label.get_text() == "0.5 $mm"
    axes.figure.savefig(io.BytesIO(), dpi=20)


def test_a_view_in_space_is_two_axes_or_two_angles():
    start = np.random.default_rng(0).normal(size=(7, 3))
    paths = bridges(start=start, target=start)
    for plane, columns in (("XZ", [0, 2]), ("-90,0", [0, 2]), ("zy", [2, 1])):
        flat = Canvas.of(paths, None, view=View(plane=plane)).flat(start)
        np.testing.assert_allclose(flat, start[:, columns], atol=1e-12)
    for view in (View(plane="xx"), View(links=[(0, 7)]), View(magnify=0)):
        with pytest.raises(db.InputError):
            db.plots.band(paths, Figure().subplots(), view=view)


def test_the_filled_part_of_a_target_is_not_drawn_as_the_target():
    paths = bridges()
    paths.values[:, -1, 5:10] = paths.values[:, 1, 5:10]
    target = db.plots.band(paths, Figure().subplots()).collections[1].get_paths()[0].vertices
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(target[:, 0])), range(5, 10))


def test_the_morphospace_names_a_group_once_and_draws_shapes_on_its_axes():
    class Grouped(dict):
        groups = property(lambda _: {"species": {"a": ["0", "1", "2"], "b": ["3", "4", "5"]}})

    specimens = Grouped((str(k), shape) for k, shape in enumerate(wings(6)))
    axes = Figure().subplots()
    db.plots.morphospace(bridges(), specimens, axes, by="species", names=("a", "b"))
    names = [text.get_text() for text in axes.get_legend().get_texts()]
    assert len(names) == len(set(names))
    assert len(axes.child_axes) == 4
