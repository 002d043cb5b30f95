"""When a field's or a flow's bridges are trained, and which one serves a call."""
