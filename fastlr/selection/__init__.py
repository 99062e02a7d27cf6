"""Many penalties on one matrix: paths, and cross-validation of them."""
