"""Figures, sentences and pages about a table's fit."""
