"""scikit-learn wrappers: parameters in, attributes out, no numerics."""
