"""What every result has: its evidence, and its moments."""
