"""A campaign's plan, which says which rows exist and what is wanted of them."""
