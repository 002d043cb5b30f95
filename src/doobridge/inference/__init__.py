"""Evidence and numbers from bridges: calibration, posteriors, weights, likelihoods, parameters."""

from doobridge.inference.calibration import Calibration
from doobridge.inference.likelihood import Likelihood
from doobridge.inference.parameters.estimation import Estimate, estimate
from doobridge.inference.weights import WeightedPaths

__all__ = [
    "Calibration",
    "Estimate",
    "Likelihood",
    "WeightedPaths",
    "estimate",
]
