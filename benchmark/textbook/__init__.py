"""Barriers, routes, boundaries and hidden states, each beside an independent reference."""
