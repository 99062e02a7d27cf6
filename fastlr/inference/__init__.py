"""Standard errors and their table."""
