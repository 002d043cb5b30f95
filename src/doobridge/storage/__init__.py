"""Whole files, the model file and its migrations. Nothing here needs JAX."""
