"""Figures. They use Matplotlib's objects alone, so no backend or global setting changes."""

from doobridge.plots.animation import save_animation
from doobridge.plots.evidence import calibration, likelihood
from doobridge.plots.overview import overview

__all__ = ["calibration", "likelihood", "overview", "save_animation"]
