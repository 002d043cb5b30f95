"""Figures. Each draws on the axes given, or on new ones, and changes no global setting."""

from doobridge.plots.animation import animation
from doobridge.plots.evidence import calibration, likelihood
from doobridge.plots.growth import growth
from doobridge.plots.morphospace import morphospace
from doobridge.plots.motion import deformation, filmstrip, trajectories
from doobridge.plots.overview import overview
from doobridge.plots.phylogeny import descent, phylogeny
from doobridge.plots.phylomorphospace import phylomorphospace
from doobridge.plots.posteriors import posteriors
from doobridge.plots.specimens import completions, validation
from doobridge.plots.spread import band, uncertainty
from doobridge.plots.surfaces import fields, solids
from doobridge.plots.view import View

__all__ = [
    "View",
    "animation",
    "band",
    "calibration",
    "completions",
    "deformation",
    "descent",
    "fields",
    "filmstrip",
    "growth",
    "likelihood",
    "morphospace",
    "overview",
    "phylogeny",
    "phylomorphospace",
    "posteriors",
    "solids",
    "trajectories",
    "uncertainty",
    "validation",
]
