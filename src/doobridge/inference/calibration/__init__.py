"""Calibration: bridges to the ends of unconditioned paths must have those paths' law."""

from doobridge.inference.calibration.comparison import (
    Sampler,
    calibrate,
    compare,
    until_conclusive,
    users_bridges,
    usual_steps,
)
from doobridge.inference.calibration.report import Calibration, Statistic

__all__ = [
    "Calibration",
    "Sampler",
    "Statistic",
    "calibrate",
    "compare",
    "until_conclusive",
    "users_bridges",
    "usual_steps",
]
