"""Models that are learned from a sample of specimens."""

from doobridge.model.specimens.completing import complete

__all__ = ["complete"]
