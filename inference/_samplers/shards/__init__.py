"""Rows that stay in their shards: the one driver, which `fit` and a table's fit share."""
