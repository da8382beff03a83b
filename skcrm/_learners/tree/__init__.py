"""Decision trees that minimise a sum of per-row scores, and their rules as text."""
