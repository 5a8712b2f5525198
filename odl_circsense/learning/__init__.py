"""Learners for dictionaries, kernels, masks and transforms."""
