"""From a table to a posterior: encoding, column kernels, tuning and held-out scores."""
