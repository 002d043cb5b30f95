"""The guide of a small state, which runs in either direction of time with exact weights."""
