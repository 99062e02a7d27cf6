"""The driver and the certificate: the only code that says "converged"."""
