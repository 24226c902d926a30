"""The architectures, one to a file, and what they share."""
