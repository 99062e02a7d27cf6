"""The methods, each a generator of iterates, and the one driver that runs them."""
