"""A process's parameters from observed ends, by indirect inference."""
