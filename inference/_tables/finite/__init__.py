"""A table as a chain of finite width."""
