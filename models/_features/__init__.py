"""Feature maps: the vector `phi(t)` that a site makes of its column."""
