"""What the commands need between a file and the library."""
