"""Learning and judging rankings."""
