"""Stochastic variational inference: a guide, draws from it, and checks of those draws."""
