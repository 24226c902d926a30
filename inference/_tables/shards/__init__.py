"""A table whose rows stay in shards."""
