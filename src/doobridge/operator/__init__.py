"""The U-shaped continuous-time Fourier neural operator, over any domain's transform."""

from doobridge.operator.plan import Plan
from doobridge.operator.uno import Operator

__all__ = ["Operator", "Plan"]
