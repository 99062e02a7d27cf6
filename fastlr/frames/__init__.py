"""Turns a data frame's columns into a matrix."""
