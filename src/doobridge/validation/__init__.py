"""Checks of what users pass in, and the limits past which it is refused."""
