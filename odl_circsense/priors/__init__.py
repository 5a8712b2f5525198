"""The priors of `reconstruct`, as denoisers of single-precision images."""
