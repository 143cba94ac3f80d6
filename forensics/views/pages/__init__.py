"""HTML files that stand alone."""
