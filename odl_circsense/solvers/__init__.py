"""Iterative solvers on plain arrays."""
