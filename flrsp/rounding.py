"""Whole-number arithmetic that Python has no name for."""


def ceil_div(amount: int, size: int) -> int:
    """How many parts of `size` it takes to hold `amount`."""
    return (amount + size - 1) // size
