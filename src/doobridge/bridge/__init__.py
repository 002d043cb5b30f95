"""The reverse drift, its training, and reverse sampling."""

from doobridge.bridge.learned import Bridge
from doobridge.bridge.settings import AS_PUBLISHED, Settings

__all__ = ["AS_PUBLISHED", "Bridge", "Settings"]
