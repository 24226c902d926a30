"""A fitted model: its draws, predictions and diagnostics, and their export."""
