"""Held-out rows, their scores, and the simple models that a fit must beat."""
