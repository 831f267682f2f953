"""Choose blocks of variables that are each narrow enough to be drawn at once, and that cover a field between them."""

from collections.abc import Sequence

from ulam.fields.orders import Bucket, buckets_of, cheapest_buckets, graph_of, greedy_order

MOST_FACTORS = 1 << 16  # Choosing takes some 100 µs for each.
_WHOLE = 128  # One block for all is worth this many plain sweeps.
_LEAST_TABLE, _LARGEST_TABLE = 32, 4096
_BLOCKS = 4


def choose_blocks(free: list[int], scopes: Sequence[Sequence[int]], sizes: Sequence[int]) -> list[list[Bucket]]:
    if whole := cheapest_buckets(free, scopes, sizes, _WHOLE * sum(sizes[variable] for variable in free)):
        return [whole]
    limit = min(max(_LEAST_TABLE, max(sizes) ** 2), _LARGEST_TABLE)
    orders, left = list[list[int]](), set(free)
    while len(orders) < 2 or (left and len(orders) < _BLOCKS):
        orders.append(greedy_order(graph_of(free, scopes), sizes, limit, lambda variable: variable not in left) or [])
        left.difference_update(orders[-1])
    touching: dict[int, list[int]] = {variable: [] for variable in sorted(left)}
    for number, scope in enumerate(scopes):
        for variable in left.intersection(scope):
            touching[variable].append(number)
    singles = [[Bucket(variable, factors, [], [])] for variable, factors in touching.items()]
    return [buckets_of(order, scopes, sizes) or [] for order in orders] + singles
