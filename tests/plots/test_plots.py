import io
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

import doobridge as db
from benchmark.drift import ellipse

NAMES = ("_$x^$ & <b>", "50%\x07")
TIMES = np.linspace(0, 1, 5)


def bridges(start, n=400):
    """Straight lines to a larger shape, shaken by 0.05 in the middle."""
    shake = np.random.default_rng(0).normal(0, 0.2, (n, 1, *start.shape))
    t = TIMES[:, None, None]
    return SimpleNamespace(times=TIMES, values=start * (1 + t / 2) + shake * t * (1 - t))


STATES = {
    "closed": ellipse(40),
    "open": ellipse(40)[:25],
    "landmarks in 3-D": np.random.default_rng(1).normal(size=(7, 3)),
    "function": ellipse(40)[:, :1],
}


@pytest.mark.parametrize("state", STATES)
def test_each_figure_draws_on_the_axes_given_with_names_as_text(state):
    paths = bridges(STATES[state], n=5)
    specimens = {str(k): shape for k, shape in enumerate(paths.values[:, 2])}
    drawings = {
        "filmstrip": {},
        "trajectories": {"names": NAMES},
        "band": {"names": NAMES},
        "uncertainty": {},
        "morphospace": {"specimens": specimens, "names": NAMES},
    } | ({} if state == "function" else {"deformation": {}})
    figure = Figure(dpi=30)
    for axes, (name, keywords) in zip(figure.subplots(6), drawings.items(), strict=False):
        assert getattr(db.plots, name)(paths, ax=axes, **keywords) is axes
        assert axes.get_aspect() == 1 or state == "function"
        if "names" in keywords:
            assert NAMES[0] in [text.get_text() for text in axes.get_legend().get_texts()]
    figure.savefig(io.BytesIO(), format="svg")


def test_the_band_holds_its_share_of_a_landmarks_positions():
    paths = bridges(np.array([[0.0, 0], [1, 0], [0, 1]]))
    (patch,) = db.plots.band(paths, Figure().subplots(), level=0.8).patches
    inside = patch.get_path().contains_points(paths.values[:, 2].reshape(-1, 2))
    assert inside.mean() == pytest.approx(0.8, abs=4 * np.sqrt(0.16 / 1200))


def test_a_path_between_specimens_ends_on_them_in_the_morphospace():
    specimens = {
        str(k): ellipse(40, 1, 0.3 + 0.1 * k) + 0.1 * (k % 2) * ellipse(40) ** 2 for k in range(5)
    }
    line = np.linspace(specimens["0"], 3 * specimens["3"][:, ::-1] * [-1, 1], 5)
    paths = SimpleNamespace(times=TIMES, values=line[None])
    dots, mean, *_ = db.plots.morphospace(paths, specimens, Figure().subplots()).lines
    np.testing.assert_allclose(mean.get_xydata()[[0, -1]], dots.get_xydata()[[0, 3]], atol=1e-6)
