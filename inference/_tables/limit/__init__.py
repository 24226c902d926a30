"""A table as the limit GP: its scale, its kernel and its noise."""
