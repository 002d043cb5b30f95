"""Where compiled code runs, and how long work shows its progress."""
