"""Figures. Each draws on the axes given, or on new ones, and changes no global setting."""

from doobridge.plots.animation import animation
from doobridge.plots.evidence import calibration, likelihood
from doobridge.plots.morphospace import morphospace
from doobridge.plots.motion import deformation, filmstrip, trajectories
from doobridge.plots.overview import overview
from doobridge.plots.spread import band, uncertainty
from doobridge.plots.surfaces import fields, solids

__all__ = [
    "animation",
    "band",
    "calibration",
    "deformation",
    "fields",
    "filmstrip",
    "likelihood",
    "morphospace",
    "overview",
    "solids",
    "trajectories",
    "uncertainty",
]
