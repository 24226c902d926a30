"""The noise of a numeric column: its transform, its size and its shape."""
