"""How many rows a policy's weights leave, and how few are too few."""

#: With fewer effective rows than this, a fit has collapsed onto them.
COLLAPSED_ROWS = 3
#: An estimate from fewer effective rows than this gets a warning.
FEW_ROWS = 10
#: Fewer rows than this may look odd by chance.
ENOUGH_ROWS = 30


def effective_size(total: float, squares: float) -> float:
    """Return ``(Σw)² / Σw²`` (Kish, 1965), or 0 if no row has weight."""
    return float(total**2 / squares) if squares else 0.0
