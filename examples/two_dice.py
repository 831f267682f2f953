"""What the sum of two dice tells about the first of them, in bits."""

from itertools import product

import ulam

throws = list(product(range(1, 7), repeat=2))
dice = ulam.Table.from_data({"first": [a for a, _ in throws], "total": [a + b for a, b in throws]})

for total in (2, 7):
    print(f"A total of {total} is a surprise of {ulam.information(dice.probability(total=total), base=2):.3f} bits")
print(f"Entropy of the total:              {ulam.entropy(dice.marginal('total'), base=2):.3f}")
print(f"Of the first die, given the total: {ulam.conditional_entropy(dice, given='total', base=2):.3f}")

shared = ulam.mutual_information(dice, "first", "total", base=2)
print(f"Mutual information:                {shared:.3f}")
