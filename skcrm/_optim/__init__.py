"""objective = term ∘ policy + penalty, summed over blocks of rows, and its solvers.

Throughout, `coef` has shape ``(n_features + 1, n_columns)``, is in the units of X,
and holds the intercepts in its last row. The scores are ``X @ coef[:-1] + coef[-1]``.
"""
