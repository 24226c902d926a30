"""Observation models, one to a file."""
