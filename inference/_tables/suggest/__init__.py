"""The next experiments: their space, the search in it, and the choice of a batch."""
