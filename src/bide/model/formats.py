"""Numbers as the command, the pages and messages show them."""

__all__ = ["compact", "counted", "dollars", "size"]


def counted(amount: int, noun: str) -> str:
    """An amount with its noun: "1 run", "1,200 runs"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def compact(amount: float) -> str:
    """A large number to three figures: "1.23M"."""
    for letter, unit in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if amount >= unit * 0.9995:
            return f"{amount / unit:.3g}{letter}"
    return f"{amount:.3g}"


def dollars(amount: float) -> str:
    """A cost to the cent. One that would round to nothing is shown as "<$0.01"."""
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def size(amount: int) -> str:
    """A number of bytes in its largest unit: "1.5 MiB"."""
    for name, unit in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if amount >= unit:
            return f"{round(amount / unit, 1):,g} {name}"
    return f"{amount} B"
