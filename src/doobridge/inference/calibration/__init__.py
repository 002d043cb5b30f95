"""Calibration: bridges to the ends of unconditioned paths must have those paths' law."""

from doobridge.inference.calibration.comparison import (
    calibrate,
    compare,
    until_conclusive,
    usual_steps,
)
from doobridge.inference.calibration.report import Calibration, Statistic

__all__ = ["Calibration", "Statistic", "calibrate", "compare", "until_conclusive", "usual_steps"]
