"""Many verdicts at once: findings, rates and decisions. SQL in, plain records out."""
