"""Holding calls against what was declared: JSON Schemas, expectations and a team's own rules."""
