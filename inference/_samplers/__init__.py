"""`fit` and its methods, one to a file."""
