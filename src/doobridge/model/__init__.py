"""`fit`, the model that users hold, and its file."""

from doobridge.model.model import Model, fit, load

__all__ = ["Model", "fit", "load"]
