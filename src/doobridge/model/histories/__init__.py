"""Time series and phylogenies: the states of a process, given observations of it."""

from doobridge.model.histories.phylogeny import History, reconstruct
from doobridge.model.histories.series import Series, smooth

__all__ = ["History", "Series", "reconstruct", "smooth"]
