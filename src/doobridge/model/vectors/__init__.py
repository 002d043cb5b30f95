"""When a small state's guides are trained, and which one serves a call."""
