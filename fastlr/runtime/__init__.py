"""Numba's options and cache, threads, memory and costs."""
