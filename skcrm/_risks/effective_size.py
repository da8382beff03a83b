"""How many equally weighted rows would tell as much as the weighted ones."""


def effective_size(total: float, squares: float) -> float:
    """Return ``(Σw)² / Σw²`` (Kish, 1965), or 0 if no row has weight."""
    return float(total**2 / squares) if squares else 0.0
