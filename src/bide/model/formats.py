"""Numbers as the command, the pages and messages show them."""

__all__ = ["compact", "counted", "dollars", "size"]


def counted(amount: int, noun: str) -> str:
    """An amount with its noun: "1 run", "1,200 runs"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def compact(amount: float, *, aligned: bool = False) -> str:
    """A large number to three figures, as "1.23M" or "123M". For a column, `aligned` always gives one decimal."""
    for letter, unit in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if amount >= unit * (0.99995 if aligned else 0.9995):
            return f"{amount / unit:{'.1f' if aligned else '.3g'}}{letter}"
    return f"{amount:{'.0f' if aligned else '.3g'}}"


def dollars(amount: float) -> str:
    """A cost to the cent. One that would round to nothing is shown as "<$0.01"."""
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def size(amount: int) -> str:
    """A number of bytes in its largest unit: "1.5 MiB"."""
    for name, unit in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if amount >= unit:
            return f"{round(amount / unit, 1):,g} {name}"
    return f"{amount} B"
