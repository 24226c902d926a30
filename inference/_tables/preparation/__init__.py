"""From a frame as a user has it to the rows that are fitted."""
