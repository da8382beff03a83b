"""Numbers and users' text, as a person should see them."""


def format_share(share: float) -> str:
    """Return a share in percent. It shows as none or all only if it is."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def printable(line: str) -> str:
    """Escape control codes, which a terminal would run."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
