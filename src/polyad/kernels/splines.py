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
    index, place = np.empty((count, 2), np.uint64), np.empty((count, 3))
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
    counted: Array,
    band: Array,
    pull: Array,
) -> None:
    """Fill the normal equations of the coefficients, with the components interleaved.

    ``band[start, i, d]`` is the entry (i + d, i) of the matrix, summed over the ``counted`` times.
    """
    starts, rank, groups, count = target.shape
    movers, stride = delays.shape[1], min(gram.shape[1] - 1, 1)
    size, width = band.shape[1:]
    index, place = np.empty((movers, count, 2), np.uint64), np.empty((count, 3))
    splines = np.empty((movers, count, 4))
    for s in range(starts):
        # Half of the matrix, on both sides of the diagonal, spares the inner loop any branch.
        half = np.zeros((size, 2 * width))
        for g in range(groups):
            for r in range(rank):
                m, amplitude = min(r, movers - 1), amplitudes[s, r, g]
                if r < movers:
                    _locate(times, nodes, delays[s, m, g], knots, index[m], place)
                    for t in range(count):
                        k, x = index[m, t, 0], place[t, 0]
                        for b in range(4):
                            inside = basis[k, b, 1] + x * (basis[k, b, 2] + x * basis[k, b, 3])
                            splines[m, t, b] = basis[k, b, 0] + x * inside
                for t in range(count):
                    i, scaled = np.int64(index[m, t, 0]) * rank + r, amplitude * target[s, r, g, t]
                    for b in range(4):
                        pull[s, np.uint64(i + b * rank)] += scaled * splines[m, t, b]
                for q in range(r + 1):
                    n = min(q, movers - 1)
                    both = amplitude * amplitudes[s, q, g] * (0.5 if q == r else 1.0)
                    for t in counted:
                        weight = both * gram[s, (g * count + t) * stride, r, q]
                        first = np.int64(index[m, t, 0]) * rank + r
                        second = np.int64(index[n, t, 0]) * rank + q
                        for b in range(4):
                            i, scaled = first + b * rank, weight * splines[m, t, b]
                            for c in range(4):
                                d = np.uint64(width + second + c * rank - i)
                                half[np.uint64(i), d] += scaled * splines[n, t, c]
        for i in range(size):
            for lag in range(min(width, size - i)):
                band[s, i, lag] = half[i, width + lag] + half[i + lag, width - lag]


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
    first_amplitude = movers * len(nodes)
    terms = len(nodes) + (pull.shape[2] > first_amplitude)
    index, place = np.empty((count, 2), np.uint64), np.empty((count, 3))
    # How each unknown of a component moves its heights, and the span of times where it does.
    effects, spans = np.zeros((rank, terms + 1, count)), np.empty((rank, terms + 1, 2), np.uint64)
    model, left, weight = np.empty((rank, count)), np.empty(count), np.empty(count)
    for s in range(starts):
        for g in range(groups):
            for r in range(rank):
                if r < movers:
                    _locate(times, nodes, delays[s, r, g], knots, index, place)
                for a in range(len(nodes) + 1):
                    narrow = 1 < len(nodes) > a
                    spans[r, a, 0], spans[r, a, 1] = count * narrow, count * (not narrow)
                    for t in range(count * narrow):
                        effects[r, a, t] = 0.0
                own, amplitude = pieces[s, r], amplitudes[s, r, g]
                for t in range(count):
                    k, node, x, share = index[t, 0], index[t, 1], place[t, 0], place[t, 1]
                    value = own[k, 0] + x * (own[k, 1] + x * (own[k, 2] + x * own[k, 3]))
                    slope = own[k, 1] + x * (2 * own[k, 2] + 3 * x * own[k, 3])
                    fall = -slope * place[t, 2] * amplitude
                    model[r, t], effects[r, len(nodes), t] = amplitude * value, value
                    effects[r, node, t] = fall * (1 - share)
                    if len(nodes) > 1:
                        effects[r, np.int64(node) + 1, t] = fall * share
                        for a in range(np.int64(node), np.int64(node) + 2):
                            spans[r, a, 0], spans[r, a, 1] = min(spans[r, a, 0], t), t + 1
            for r in range(rank):
                for t in range(count):
                    left[t] = target[s, r, g, t]
                for q in range(rank):
                    for t in range(count):
                        weight[t] = gram[s, np.uint64((g * count + t) * stride), r, q]
                    for t in range(count):
                        left[t] -= weight[t] * model[q, t]
                    for a in range(terms * (q <= r)):
                        i = r % movers * len(nodes) + a if a < len(nodes) else first_amplitude + r
                        for b in range(terms):
                            j = q % movers * len(nodes) + b
                            j, total = j if b < len(nodes) else first_amplitude + q, 0.0
                            low = max(spans[r, a, 0], spans[q, b, 0])
                            for u in range(low, min(spans[r, a, 1], spans[q, b, 1])):
                                total += weight[u] * effects[r, a, u] * effects[q, b, u]
                            normal[s, g, i, j] += total
                            normal[s, g, j, i] += total * (q < r)
                for a in range(terms):
                    i = r % movers * len(nodes) + a if a < len(nodes) else first_amplitude + r
                    total = 0.0
                    for u in range(spans[r, a, 0], spans[r, a, 1]):
                        total += effects[r, a, u] * left[u]
                    pull[s, g, i] += total
