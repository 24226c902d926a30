"""Contraction: a matrix product state's layout, its environments and its linear blocks."""
