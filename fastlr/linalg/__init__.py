"""Conjugate gradients, factorisations and preconditioners, with no policy."""
