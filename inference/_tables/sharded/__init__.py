"""A table whose rows lie in shards."""
