"""Differential privacy: clipping, discrete Gaussian noise, and its accounting."""
