"""Kubernetes quantities: `250m`, `1.5Gi`, `2E3`, `45G`.

Grammar: k8s.io/apimachinery/pkg/api/resource. lightkube's parser refuses the valid `2E3` and `250n`.
"""

import functools
import math
import re
from fractions import Fraction

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i)|([numkMGTPE]?))", re.ASCII)
_LARGEST = 2**63 - 1  # Kubernetes caps here too


@functools.lru_cache(maxsize=4096)
def parse_quantity(value: str | float) -> Fraction:
    """The exact value. Raises ValueError for anything else, and for a negative amount."""
    text = str(value)
    match = _QUANTITY.fullmatch(text) if len(text) <= 64 else None
    if match is None:
        raise ValueError(f"{text[:64]!r} is not a quantity such as 250m, 1.5Gi or 45G")
    digits, exponent, binary, decimal = match.groups()
    scale = 2 ** _BINARY[binary] if binary else Fraction(10) ** (int(exponent) if exponent else _DECIMAL[decimal])
    amount: Fraction = Fraction(digits) * scale
    if amount < 0:
        raise ValueError(f"{text!r} is negative")
    return min(amount, Fraction(_LARGEST))


def whole(value: str | float) -> int:
    """Bytes, or a count of an extended resource, rounded up as Kubernetes does."""
    return math.ceil(parse_quantity(value))


def millis(value: str | float) -> int:
    """Thousandths, as CPU is counted, rounded up."""
    return math.ceil(parse_quantity(value) * 1000)
