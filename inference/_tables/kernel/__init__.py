"""The kernel of a table, in its definition and its fast forms, and its prior."""
