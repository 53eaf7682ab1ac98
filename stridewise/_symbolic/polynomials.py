"""Polynomials with integer coefficients, whose normal form makes equal sizes look equal."""

Monomial = tuple[int, ...]
"""The numbers of its factors, in rising order. The constant term has none."""
Polynomial = dict[Monomial, int]
"""Without coefficients of 0."""


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def plus(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """a + factor * b"""
    total = dict(a)
    for monomial, coefficient in b.items():
        if coefficient := total.pop(monomial, 0) + factor * coefficient:
            total[monomial] = coefficient
    return total


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for right, factor in b.items():
        product = plus(product, {tuple(sorted(left + right)): c for left, c in a.items()} if right else a, factor)
    return product


def _leading(polynomial: Polynomial) -> Monomial:
    return max(polynomial, key=lambda monomial: (len(monomial), monomial[::-1]))


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """By long division; None if it leaves a remainder."""
    quotient: Polynomial = {}
    lead = _leading(divisor)
    while dividend:
        top = _leading(dividend)
        factors = list(top)
        for factor in lead:
            if factor not in factors:
                return None
            factors.remove(factor)
        coefficient, remainder = divmod(dividend[top], divisor[lead])
        if remainder:
            return None
        quotient[tuple(factors)] = coefficient
        dividend = plus(dividend, times(divisor, {tuple(factors): coefficient}), -1)
    return quotient


def split_multiples(polynomial: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial]:
    """Returns (quotient, rest) with polynomial = divisor * quotient + rest. By 4, 8x + 3y + 5 gives 2x + 1, 3y + 1."""
    quotient = {m: c // divisor for m, c in polynomial.items() if (not m or c % divisor == 0) and c // divisor}
    return quotient, plus(polynomial, quotient, -divisor)
