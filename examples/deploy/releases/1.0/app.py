def with_tax(cents: int) -> int:
    """
    >>> with_tax(250)
    300
    """
    return cents * 120 // 100
