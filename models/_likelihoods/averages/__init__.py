"""A likelihood averaged over a normal or over draws: for EP, and for predictions."""
