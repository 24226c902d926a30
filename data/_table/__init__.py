"""Reading users' tables, and writing predictions beside their rows."""
