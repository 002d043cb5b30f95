"""Small formulas that several layers share."""
