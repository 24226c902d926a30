"""Gibbs sweeps: a list of moves over a cursor that owns the environments."""
