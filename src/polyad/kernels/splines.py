"""Cubic splines read at times that each group of cells delays in its own way.

``delays`` is (start, mover, group, node), with one mover for all components or one for each.
``pieces`` is (start, component, interval, power): the splines as polynomials. ``gram`` is
(start, cell, component, component), with one cell if all share it, and ``target`` is
(start, component, group, time): the normal equations of each (group, time) cell.
"""

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.linalg import Array


@inner
def _locate(
    times: Array, nodes: Array, delays: Array, knots: Array, index: Array, place: Array
) -> None:
    """For each time, the interval and segment that it came from, and where in them it lay.

    ``place`` gets the distance from the knot, the share of the segment, and the rate at which the
    origin moves with the time.
    """
    knot, node = 0, 0
    for t in range(len(times)):
        origin, share, rate = times[t] - delays[0], 0.0, 1.0
        if len(nodes) > 1:
            while node < len(nodes) - 2 and times[t] >= nodes[node + 1] + delays[node + 1]:
                node += 1
            while node > 0 and times[t] < nodes[node] + delays[node]:
                node -= 1
            length = nodes[node + 1] - nodes[node]
            rate = length / (length + delays[node + 1] - delays[node])
            passed = (times[t] - nodes[node] - delays[node]) * rate
            origin, share = nodes[node] + passed, passed / length
        if not knots[0] <= origin <= knots[-1]:
            origin, rate = knots[0] if origin < knots[0] else knots[-1], 0.0
        while knot < len(knots) - 2 and origin >= knots[knot + 1]:
            knot += 1
        while origin < knots[knot]:
            knot -= 1
        index[t, 0], index[t, 1] = knot, node
        place[t, 0], place[t, 1], place[t, 2] = origin - knots[knot], share, rate


@entry
def curves(
    times: Array, nodes: Array, knots: Array, delays: Array, pieces: Array, values: Array
) -> None:
    """Fill ``values`` (start, component, group, time) with the delayed splines."""
    starts, rank, groups, count = values.shape
    index, place = np.empty((count, 2), np.int64), np.empty((count, 3))
    for s in range(starts):
        for g in range(groups):
            for r in range(rank):
                if r < delays.shape[1]:
                    _locate(times, nodes, delays[s, r, g], knots, index, place)
                own = pieces[s, r]
                for t in range(count):
                    k, x = index[t, 0], place[t, 0]
                    values[s, r, g, t] = own[k, 0] + x * (
                        own[k, 1] + x * (own[k, 2] + x * own[k, 3])
                    )


@entry
def overlaps(values: Array, gram: Array, target: Array, normal: Array, pull: Array) -> None:
    """Fill the normal equations of each group's amplitudes: (start, group, component, …)."""
    starts, rank, groups, count = values.shape
    for s in range(starts):
        for g in range(groups):
            for r in range(rank):
                total = 0.0
                for t in range(count):
                    total += values[s, r, g, t] * target[s, r, g, t]
                pull[s, g, r] = total
                for q in range(r + 1):
                    total = 0.0
                    if gram.shape[1] == 1:
                        for t in range(count):
                            total += values[s, r, g, t] * values[s, q, g, t]
                        total *= gram[s, 0, r, q]
                    else:
                        for t in range(count):
                            weight = gram[s, g * count + t, r, q]
                            total += weight * values[s, r, g, t] * values[s, q, g, t]
                    normal[s, g, r, q] = normal[s, g, q, r] = total


@entry
def spline_system(
    times: Array,
    nodes: Array,
    knots: Array,
    basis: Array,
    delays: Array,
    amplitudes: Array,
    gram: Array,
    target: Array,
    band: Array,
    pull: Array,
) -> None:
    """Add up the normal equations of the coefficients, with the components interleaved.

    ``band[start, i, d]`` is the entry (i + d, i) of the matrix.
    """
    starts, rank, groups, count = target.shape
    movers, stride = delays.shape[1], min(gram.shape[1] - 1, 1)
    index, place = np.empty((movers, count, 2), np.int64), np.empty((movers, count, 3))
    first, weights = np.empty(rank, np.int64), np.empty((rank, 4))
    for s in range(starts):
        for g in range(groups):
            for m in range(movers):
                _locate(times, nodes, delays[s, m, g], knots, index[m], place[m])
            for t in range(count):
                for r in range(rank):
                    m = min(r, movers - 1)
                    k, x = index[m, t, 0], place[m, t, 0]
                    first[r] = k * rank + r
                    for b in range(4):
                        inside = basis[k, b, 1] + x * (basis[k, b, 2] + x * basis[k, b, 3])
                        weights[r, b] = amplitudes[s, r, g] * (basis[k, b, 0] + x * inside)
                        pull[s, first[r] + b * rank] += weights[r, b] * target[s, r, g, t]
                    for q in range(r + 1):
                        weight = gram[s, (g * count + t) * stride, r, q]
                        for b in range(4):
                            i, scaled = first[r] + b * rank, weight * weights[r, b]
                            for c in range(b + 1 if q == r else 4):
                                j = first[q] + c * rank
                                band[s, min(i, j), abs(i - j)] += scaled * weights[q, c]


@entry
def delay_system(
    times: Array,
    nodes: Array,
    knots: Array,
    delays: Array,
    pieces: Array,
    amplitudes: Array,
    gram: Array,
    target: Array,
    normal: Array,
    pull: Array,
) -> None:
    """Add up each group's Gauss-Newton system in its (mover, node) delays.

    If the system has room for them, the amplitudes follow as further unknowns.
    """
    starts, rank, groups, count = target.shape
    movers, stride = delays.shape[1], min(gram.shape[1] - 1, 1)
    moving = min(len(nodes), 2)
    terms = moving + (pull.shape[2] > movers * len(nodes))
    index, place = np.empty((movers, count, 2), np.int64), np.empty((movers, count, 3))
    unknown, effect, model = np.empty((rank, 3), np.int64), np.empty((rank, 3)), np.empty(rank)
    for s in range(starts):
        for g in range(groups):
            for m in range(movers):
                _locate(times, nodes, delays[s, m, g], knots, index[m], place[m])
            for t in range(count):
                for r in range(rank):
                    m = min(r, movers - 1)
                    k, x = index[m, t, 0], place[m, t, 0]
                    one, two, three = pieces[s, r, k, 1], pieces[s, r, k, 2], pieces[s, r, k, 3]
                    value = pieces[s, r, k, 0] + x * (one + x * (two + x * three))
                    fall = -(one + x * (2 * two + 3 * x * three)) * place[m, t, 2]
                    fall *= amplitudes[s, r, g]
                    unknown[r, 0] = m * len(nodes) + index[m, t, 1]
                    unknown[r, 1] = unknown[r, 0] + 1
                    effect[r, 0], effect[r, 1] = fall * (1 - place[m, t, 1]), fall * place[m, t, 1]
                    unknown[r, moving], effect[r, moving] = movers * len(nodes) + r, value
                    model[r] = amplitudes[s, r, g] * value
                for r in range(rank):
                    left = target[s, r, g, t]
                    for q in range(rank):
                        weight = gram[s, (g * count + t) * stride, r, q]
                        left -= weight * model[q]
                        for a in range(terms):
                            i, scaled = unknown[r, a], weight * effect[r, a]
                            for b in range(terms):
                                normal[s, g, i, unknown[q, b]] += scaled * effect[q, b]
                    for a in range(terms):
                        pull[s, g, unknown[r, a]] += effect[r, a] * left
