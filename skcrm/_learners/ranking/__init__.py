"""Learning a ranker: a loss model, objectives that refine it, and a choice."""
