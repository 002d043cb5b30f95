"""All that bridges do differently when the points ride one velocity field of space."""
