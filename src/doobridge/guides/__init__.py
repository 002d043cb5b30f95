"""Guides: each proposes a step of a conditioned path, and gives its weight."""
