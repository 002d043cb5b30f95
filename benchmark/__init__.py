"""Accuracy and time on problems with known answers. Run `python -m benchmark --help`."""
