"""Evidence and numbers from bridges: calibration, posteriors, weights, likelihoods, parameters."""

from doobridge.inference.calibration import Calibration
from doobridge.inference.estimation import Estimate, estimate
from doobridge.inference.kunita_choice import KunitaChoice, choose_kunita
from doobridge.inference.likelihood import Likelihood
from doobridge.inference.weights import WeightedPaths

__all__ = [
    "Calibration",
    "Estimate",
    "KunitaChoice",
    "Likelihood",
    "WeightedPaths",
    "choose_kunita",
    "estimate",
]
