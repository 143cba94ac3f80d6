"""constraints and regenerate."""
