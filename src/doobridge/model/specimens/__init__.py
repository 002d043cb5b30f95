"""Models that are learned from a sample of specimens."""

from doobridge.model.specimens.completing import complete
from doobridge.model.specimens.learning import learn_flow

__all__ = ["complete", "learn_flow"]
