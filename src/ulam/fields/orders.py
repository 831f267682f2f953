"""Orders in which to eliminate variables, and the buckets that an order makes."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Graph = dict[int, set[int]]


class Bucket(NamedTuple):
    """What is summed over when a variable goes. The sum is a message about the `separator`."""

    variable: int
    factors: list[int]
    children: list[int]  # the buckets whose messages it takes
    separator: list[int]  # in the order of elimination, so the first takes the message


def graph_of(variables: Iterable[int], scopes: Iterable[Sequence[int]]) -> Graph:
    graph: Graph = {variable: set() for variable in variables}
    for scope in scopes:
        inside = [variable for variable in scope if variable in graph]
        for variable in inside:
            graph[variable].update(other for other in inside if other != variable)
    return graph


def greedy_order(
    graph: Graph, sizes: Sequence[int], limit: float, spare: Callable[[int], bool] | None = None
) -> list[int] | None:
    """Eliminate whatever adds the fewest edges next, with no table of more than `limit` entries. It uses up `graph`.

    If that cannot be done it returns None; or given `spare`, leaves variables out, and first those that it can spare.
    """

    def entries(variable: int) -> int:
        return sizes[variable] * math.prod(sizes[other] for other in graph[variable])

    def cost(variable: int) -> tuple[bool, int, int]:
        near = graph[variable]
        if len(near) > math.log2(limit) or entries(variable) > limit:
            return True, len(near), variable
        return False, sum(len(near - graph[other]) - 1 for other in near), variable

    costs, order = {variable: cost(variable) for variable in graph}, []
    queue = sorted(costs.values())
    while queue:
        is_too_large, _, variable = entry = heapq.heappop(queue)
        if costs.get(variable) != entry:
            continue
        if is_too_large and graph[variable]:
            if spare is None:
                return None
            variable = max(graph[variable], key=lambda other: (spare(other), len(graph[other]), other))
        else:
            order.append(variable)
        near = graph.pop(variable)
        del costs[variable]
        for other in near:
            graph[other] |= near if order[-1:] == [variable] else set()
            graph[other] -= {other, variable}
        for other in near:
            costs[other] = cost(other)
            heapq.heappush(queue, costs[other])
    return order


def buckets_of(
    order: Sequence[int], scopes: Sequence[Sequence[int]], sizes: Sequence[int], most: float = math.inf
) -> list[Bucket] | None:
    """Variables that are not in `order` count as fixed. None if the tables would have more than `most` entries."""
    place = {variable: k for k, variable in enumerate(order)}
    buckets = [Bucket(variable, [], [], []) for variable in order]
    members: list[set[int]] = [set() for _ in order]
    for number, scope in enumerate(scopes):
        if places := [place[variable] for variable in scope if variable in place]:
            buckets[min(places)].factors.append(number)
            members[min(places)].update(places)
    for k, bucket in enumerate(buckets):
        later = sorted(members[k] - {k})
        bucket.separator.extend(order[j] for j in later)
        if (most := most - entries_of(bucket, sizes)) < 0:
            return None
        if later:
            buckets[later[0]].children.append(k)
            members[later[0]].update(later)
    return buckets


def entries_of(bucket: Bucket, sizes: Sequence[int]) -> int:
    return sizes[bucket.variable] * math.prod(sizes[variable] for variable in bucket.separator)


def cheapest_buckets(
    variables: Sequence[int], scopes: Sequence[Sequence[int]], sizes: Sequence[int], most: int
) -> list[Bucket] | None:
    """For all these variables, in at most `most` entries. On a lattice their own order often beats the greedy one."""
    orders = variables, greedy_order(graph_of(variables, scopes), sizes, most)
    plans = [
        plan for order in orders if order is not None and (plan := buckets_of(order, scopes, sizes, most)) is not None
    ]
    return min(plans, key=lambda plan: sum(entries_of(bucket, sizes) for bucket in plan), default=None)
