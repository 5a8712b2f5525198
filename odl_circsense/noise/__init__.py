"""Likelihoods of the data, and the estimation of their parameters."""
