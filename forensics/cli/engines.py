"""engines add, list and remove."""
