"""Layouts of the data matrix, products with it, and row shards."""
