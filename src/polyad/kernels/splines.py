"""Cubic splines read at times that each group of cells delays in its own way.

``delays`` is (start, mover, group, node), with one mover for all components or one for each.
``basis`` is (B-spline, power, interval): the four B-splines of each interval, as polynomials.
``gram`` is (start, cell, component, component), with one cell if all share it. Whatever has a
value for each height is (start, component, group, time).

On an ``even`` axis a shift puts every time at the same place in its interval, each a knot further
on. Those loops need no search, and vectorise. Unsigned indices spare them a test for negative ones.
"""

import numpy as np
from numba import uint64

from polyad.kernels.compiler import entry, inlined, inner
from polyad.linalg import Array


@inner
def _locate(
    times: Array, nodes: Array, delays: Array, knots: Array, index: Array, place: Array
) -> None:
    """For each time, the interval that it came from.

    ``place`` gets the distance from its knot, the rate at which that moves with the time, and the
    position among the nodes: 0 on the first, 1 on the second, and so on.
    """
    knot, node, last = uint64(0), 0, uint64(len(knots) - 2)
    begin, low, high, rate, pace = nodes[0] + delays[0], -np.inf, np.inf, 1.0, 0.0
    for t in range(len(times)):
        if len(nodes) > 1 and (t == 0 or not low <= times[t] < high):
            while node < len(nodes) - 2 and times[t] >= nodes[node + 1] + delays[node + 1]:
                node += 1
            while node > 0 and times[t] < nodes[node] + delays[node]:
                node -= 1
            begin, end = nodes[node] + delays[node], nodes[node + 1] + delays[node + 1]
            low, high = begin if node else -np.inf, end if node < len(nodes) - 2 else np.inf
            pace = 1 / (end - begin)
            rate = (nodes[node + 1] - nodes[node]) * pace
        origin, moving = nodes[uint64(node)] + (times[t] - begin) * rate, rate
        if not knots[0] <= origin <= knots[-1]:
            origin, moving = knots[0] if origin < knots[0] else knots[-1], 0.0
        while knot < last and origin >= knots[knot + uint64(1)]:
            knot += uint64(1)
        while origin < knots[knot]:
            knot -= uint64(1)
        index[t], place[0, t], place[1, t] = knot, origin - knots[knot], moving
        place[2, t] = node + (times[t] - begin) * pace


@inlined
def _cubic(polynomials: Array, row: int, k: int, x: float) -> float:
    inside = polynomials[row, 1, k] + x * (polynomials[row, 2, k] + x * polynomials[row, 3, k])
    return polynomials[row, 0, k] + x * inside


@inlined
def _slope(polynomials: Array, row: int, k: int, x: float) -> float:
    bend = 2 * polynomials[row, 2, k] + 3 * x * polynomials[row, 3, k]
    return polynomials[row, 1, k] + x * bend


@entry
def read(
    times: Array,
    nodes: Array,
    knots: Array,
    basis: Array,
    even: bool,
    delays: Array,
    coefficients: Array,
    amplitudes: Array,
    heights: Array,
    falls: Array,
    among: Array,
) -> None:
    """Fill in the ``heights`` of the delayed splines, and two arrays that may be empty.

    ``falls`` is how each height changes with the delay of its time, and ``among`` is
    (start, mover, group, time): the position of that time among the nodes.
    """
    starts, rank, groups, count = heights.shape
    movers, intervals = delays.shape[1], basis.shape[2]
    index, place = np.empty(count, np.uint64), np.empty((3, count))
    pieces = np.empty((rank, 4, intervals))
    for s in range(starts):
        for r in range(rank):
            for p in range(4):
                for k in range(intervals):
                    total = 0.0
                    for b in range(4):
                        total += basis[b, p, k] * coefficients[s, r, uint64(k + b)]
                    pieces[r, p, k] = total
        for g in range(groups):
            for r in range(rank):
                size = amplitudes[s, r, g]
                origin = times[0] - delays[s, r % movers, g, 0] - knots[0]
                if even and 0 <= origin < intervals - count + 1:
                    first, x = uint64(origin), origin - uint64(origin)
                    for t in range(count):
                        heights[s, r, g, t] = size * _cubic(pieces, r, first + uint64(t), x)
                    for t in range(falls.shape[3]):
                        falls[s, r, g, t] = -size * _slope(pieces, r, first + uint64(t), x)
                    continue
                if r < movers:
                    _locate(times, nodes, delays[s, r, g], knots, index, place)
                    for t in range(among.shape[3]):
                        among[s, r, g, t] = place[2, t]
                for t in range(count):
                    heights[s, r, g, t] = size * _cubic(pieces, r, index[t], place[0, t])
                for t in range(falls.shape[3]):
                    rate = -size * place[1, t]
                    falls[s, r, g, t] = rate * _slope(pieces, r, index[t], place[0, t])


@entry
def gather(
    times: Array,
    nodes: Array,
    knots: Array,
    basis: Array,
    even: bool,
    delays: Array,
    values: Array,
    amplitudes: Array,
    sums: Array,
) -> None:
    """The transpose of ``read``: add values to the (start, component, coefficient) ``sums``."""
    starts, rank, groups, count = values.shape
    movers, intervals = delays.shape[1], basis.shape[2]
    index, place = np.empty(count, np.uint64), np.empty((3, count))
    for s in range(starts):
        moments = np.zeros((rank, 4, intervals))
        for g in range(groups):
            for r in range(rank):
                size = amplitudes[s, r, g]
                origin = times[0] - delays[s, r % movers, g, 0] - knots[0]
                if even and 0 <= origin < intervals - count + 1:
                    first, x = uint64(origin), origin - uint64(origin)
                    for p in range(4):
                        for t in range(count):
                            moments[r, p, first + uint64(t)] += size * values[s, r, g, t]
                        size *= x
                    continue
                if r < movers:
                    _locate(times, nodes, delays[s, r, g], knots, index, place)
                for t in range(count):
                    term = size * values[s, r, g, t]
                    for p in range(4):
                        moments[r, p, index[t]] += term
                        term *= place[0, t]
        for r in range(rank):
            for b in range(4):
                for k in range(intervals):
                    total = 0.0
                    for p in range(4):
                        total += basis[b, p, k] * moments[r, p, k]
                    sums[s, r, uint64(k + b)] += total


@entry
def spline_band(
    times: Array,
    nodes: Array,
    knots: Array,
    basis: Array,
    repeats: int,
    delays: Array,
    amplitudes: Array,
    gram: Array,
    band: Array,
) -> None:
    """Add up the normal matrix of the coefficients, with the components interleaved.

    ``band[start, i, d]`` is its entry (i, i + d). Each time stands for ``repeats`` of them, each
    a knot further on.
    """
    starts, rank, groups = amplitudes.shape
    movers, stride, count = delays.shape[1], min(gram.shape[1] - 1, 1), len(times)
    size, width = band.shape[1:]
    index, place = np.empty((movers, count), np.uint64), np.empty((3, count))
    splines = np.empty((movers, count, 4))
    for s in range(starts):
        for g in range(groups):
            for m in range(movers):
                _locate(times, nodes, delays[s, m, g], knots, index[m], place)
                for t in range(count):
                    for b in range(4):
                        splines[m, t, b] = _cubic(basis, b, index[m, t], place[0, t])
            for r in range(rank):
                for q in range(r + 1):
                    m, n = uint64(r % movers), uint64(q % movers)
                    both = amplitudes[s, r, g] * amplitudes[s, q, g]
                    for t in range(count):
                        weight = both * gram[s, uint64((g * count + t) * stride), r, q]
                        first = np.int64(index[m, t]) * rank + r
                        second = np.int64(index[n, t]) * rank + q
                        for b in range(4):
                            i, scaled = first + b * rank, weight * splines[m, t, b]
                            for c in range(4):
                                j = second + c * rank
                                if q < r or b <= c:
                                    row, lag = uint64(min(i, j)), uint64(abs(i - j))
                                    band[s, row, lag] += scaled * splines[n, t, c]
        if repeats > 1:
            for i in range(rank, size):
                for d in range(width):
                    band[s, uint64(i), d] += band[s, uint64(i - rank), d]
            for i in range(size - 1, repeats * rank - 1, -1):
                for d in range(width):
                    band[s, uint64(i), d] -= band[s, uint64(i - repeats * rank), d]


@entry
def overlaps(values: Array, gram: Array, normal: Array) -> None:
    """Fill in the (start, group, component, component) products of values, under ``gram``."""
    starts, rank, groups, count = values.shape
    for s in range(starts):
        for g in range(groups):
            for r in range(rank):
                for q in range(r + 1):
                    total = 0.0
                    if gram.shape[1] == 1:
                        for t in range(count):
                            total += values[s, r, g, t] * values[s, q, g, t]
                        total *= gram[s, 0, r, q]
                    else:
                        for t in range(count):
                            weight = gram[s, uint64(g * count + t), r, q]
                            total += weight * values[s, r, g, t] * values[s, q, g, t]
                    normal[s, g, r, q] = normal[s, g, q, r] = total


@inlined
def _segment(among: float, nodes: int) -> tuple[int, float]:
    """The node before a position, and the share of the next one. The outer segments go on."""
    node = min(max(int(among), 0), nodes - 2)
    return node, among - node


@entry
def node_sums(values: Array, among: Array, squared: bool, sums: Array) -> None:
    """Add each value to the two nodes around it, by their shares or by the squares of those."""
    starts, rank, groups, count = values.shape
    for s in range(starts):
        for r in range(rank):
            m = r % among.shape[1]
            for g in range(groups):
                for t in range(count):
                    node, x = _segment(among[s, m, g, t], sums.shape[3])
                    before, after = ((1 - x) * (1 - x), x * x) if squared else (1 - x, x)
                    sums[s, r, g, uint64(node)] += before * values[s, r, g, t]
                    sums[s, r, g, uint64(node + 1)] += after * values[s, r, g, t]


@entry
def node_overlaps(values: Array, among: Array, gram: Array, normal: Array) -> None:
    """Add up the lower blocks of ``overlaps`` for the (component, node) shares of the values."""
    starts, rank, groups, count = values.shape
    nodes, stride = normal.shape[2] // rank, min(gram.shape[1] - 1, 1)
    place, shares = np.empty((rank, count), np.uint64), np.empty((rank, count, 2))
    for s in range(starts):
        for g in range(groups):
            for r in range(rank):
                for t in range(count):
                    node, x = _segment(among[s, r, g, t], nodes)
                    place[r, t], value = r * nodes + node, values[s, r, g, t]
                    shares[r, t, 0], shares[r, t, 1] = (1 - x) * value, x * value
                for q in range(r + 1):
                    for t in range(count):
                        weight = gram[s, uint64((g * count + t) * stride), r, q]
                        for a in range(2):
                            i, scaled = place[r, t] + uint64(a), weight * shares[r, t, a]
                            for b in range(2):
                                normal[s, g, i, place[q, t] + uint64(b)] += scaled * shares[q, t, b]
