"""The reverse drift, its training, and reverse sampling."""

from doobridge.bridge.learned import Bridge
from doobridge.bridge.learning import learn
from doobridge.bridge.sampling import sample_bridges
from doobridge.bridge.settings import AS_PUBLISHED, Settings

__all__ = ["AS_PUBLISHED", "Bridge", "Settings", "learn", "sample_bridges"]
