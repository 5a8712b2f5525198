"""Sparse recovery by l1 minimisation, on ODL's primal-dual solver."""
