"""From weights and losses to an estimate, its standard error and their gradient.

A risk knows nothing of features. Training, scoring and evaluation share these formulas.
"""
