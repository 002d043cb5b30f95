"""Statistics of a sample of specimens, in NumPy: completion, covariance, and tests held out."""
