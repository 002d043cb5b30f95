"""Draws of a field or a flow, given a noisy or partial observation of its end."""
