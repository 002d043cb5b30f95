"""`fit`, the model that users hold, and its file."""

from doobridge.model.fitting import fit, load
from doobridge.model.model import Model

__all__ = ["Model", "fit", "load"]
