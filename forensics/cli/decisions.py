"""compare, suite build and suite run."""
