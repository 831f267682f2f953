"""Results, errors, spaces and other notions that every stage shares."""
