"""Stochastic flows of space. A new kind is one file with a subclass of `Flow`."""
