"""Examples, losses and loops that teach the operator."""
