"""Thin functions for one instrument or one kind of data set, over `reconstruct`."""
