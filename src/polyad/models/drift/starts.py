"""Starting points: informed ones for large delays, and unshifted ones for peaks that mix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyad.engine import Point, Rule, State
from polyad.engine.problem import joined
from polyad.linalg import TINY, Array, unit_rows
from polyad.models.drift.jumps import Stage, jumped
from polyad.models.drift.layout import Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.review import reviewed, tuned, variance
from polyad.models.drift.traces import Traces
from polyad.operands import Compressed

ROUND = Rule(tol=1e-3, max_iter=4)
"""The sweeps between two coarse searches. With fewer, the wrong starts are dropped."""
UNSHIFTED = Rule(tol=1e-3, max_iter=8)


def drawn(problem: Drift, starts: int, rng: np.random.Generator) -> Parts:
    """Random positive loadings, without delays."""
    layout = problem.layout
    sizes = dict(enumerate(layout.shape)) | dict(zip(layout.rest, problem.operand.shape[1:]))
    sizes[layout.along] = len(layout.line.centres)
    factors = [unit_rows(rng.random((starts, layout.rank, size))) for size in sizes.values()]
    pinned = [bool(block.pinned.any()) for block in layout.blocks]
    carrier = min(sizes, key=lambda mode: (pinned[mode], mode != layout.along))
    factors[carrier] *= problem.total**0.5 / layout.rank
    return layout.unmoved(factors)


def unshifted(problem: Drift, parts: Parts) -> Parts:
    """Near the model without delays, which suits delays smaller than a peak."""
    layout = problem.layout
    together = Drift(problem.operand, replace(layout, synchronized=True))
    parts = Parts.of(together.advanced(together.layout.unmoved(parts.factors), UNSHIFTED).state)
    if not layout.rest and not layout.synchronized:
        # Nothing else tells the components apart yet, so each alone would go for the same peak.
        parts = Parts.of(aligned(together, parts, 2).state)
    return parts.spread(layout)


def from_pure_cells(
    problem: Drift, core: Compressed, parts: Parts, rng: np.random.Generator
) -> Parts:
    """The other modes from the most distinct cells, and each profile from a single group.

    Neither is blurred by the delays, however large they are.
    """
    layout = problem.layout
    rows = core.core.values.reshape(core.shape[0], -1)
    picked = np.stack([rows[extremes(rows, layout.rank, rng)] for _ in parts.delays])
    picked = picked.reshape(*picked.shape[:2], *core.core.shape[1:])
    for place, mode in enumerate(layout.rest, 1):
        unfolded = np.moveaxis(picked, place + 1, 2).reshape(
            *picked.shape[:2], picked.shape[place + 1], -1
        )
        factor = np.linalg.svd(unfolded, full_matrices=False)[0][..., 0]
        basis = core.bases[place]
        whole = factor if basis is None else factor @ basis
        own = whole if whole.shape[2] == problem.operand.shape[place] else factor
        parts = parts.having(mode, own * np.where(whole.sum(axis=2, keepdims=True) < 0, -1.0, 1.0))
    unmixed = problem.traces(parts).unmixed()
    heights = unmixed.target
    energy = np.vecdot(heights, heights)
    energy = energy.prod(axis=1, keepdims=True) if layout.synchronized else energy
    chosen = (energy * rng.uniform(0.5, 1, energy.shape)).argmax(axis=2)
    profiles = np.take_along_axis(heights, chosen[..., None, None], axis=2)[:, :, 0]
    return _with_profiles(problem, parts, profiles, unmixed)


def from_one_group(problem: Drift, parts: Parts, rng: np.random.Generator) -> Parts:
    """For data without other modes: one strong group's trace, cut into a stretch a component."""
    layout, traces = problem.layout, problem.traces(parts)
    order, rank = np.argsort(layout.line.times), layout.rank
    values = traces.target[0, 0] / (traces.weights()[0, 0] + TINY)
    energy, profiles = np.vecdot(values, traces.target[0, 0]), []
    for _ in parts.delays:
        trace = values[(energy * rng.uniform(0.3, 1, len(energy))).argmax()]
        passed = np.empty(len(trace))
        passed[order] = np.cumsum(abs(trace[order])) / (abs(trace).sum() + TINY)
        middles = (np.arange(rank) + rng.uniform(0.2, 0.8, rank))[:, None] / rank
        shares = np.exp(-((2 * rank * (passed - middles)) ** 2) / 2) + 1e-3
        profiles.append(trace * shares / shares.sum(axis=0))
    together = Drift(problem.operand, replace(layout, synchronized=True))
    start = together.layout.unmoved(parts.factors)
    return _with_profiles(together, start, np.array(profiles), traces).spread(layout)


def _with_profiles(problem: Drift, parts: Parts, profiles: Array, traces: Traces) -> Parts:
    """The parts with these profiles, at the shifts and amplitudes that suit the traces."""
    layout = problem.layout
    parts = parts.having(layout.along, layout.line.through(profiles))
    parts = jumped(layout, traces, parts, np.zeros(len(profiles)), Stage.FIRST)
    placed = problem.traces(parts).placed(parts.factors[layout.along], parts.delays)
    return problem.with_amplitudes(parts, placed)


def extremes(rows: Array, count: int, rng: np.random.Generator) -> list[int]:
    """Successive projection, with some chance in it: long rows outside the span of those before."""
    # Towards equal lengths, so that a weak pure row beats a strong mixed one; but not for noise.
    lengths = np.sqrt(np.vecdot(rows, rows))
    scales = 1 / (lengths + rng.uniform(0.1, 1.0) * lengths.max() + TINY)
    outside, basis, picked = (lengths * scales) ** 2, np.zeros((count, rows.shape[1])), []
    for direction in basis:
        picked.append(int((outside * rng.uniform(0.7, 1, len(rows))).argmax()))
        direction[:] = unit_rows(rows[picked[-1]] - basis @ rows[picked[-1]] @ basis)
        outside -= (rows @ direction * scales) ** 2
    return picked


def aligned(problem: Drift, parts: Parts, rounds: int) -> Point:
    """The starts after a few rounds of coarse search and sweeps."""
    point = problem.sweep(parts.state)
    for round_ in range(rounds):
        parts = tuned(problem, Parts.of(point.state), point.loss)
        parts, changed = reviewed(problem, parts, variance(problem, point.loss), Stage.EARLY)
        if round_ and not changed:
            break
        point = problem.advanced(parts, ROUND)
    return point


def first_states(
    problem: Drift,
    core: Compressed | None,
    numbers: Sequence[int],
    informed: bool,
    rng: np.random.Generator,
) -> State:
    """The starts with these numbers. Two of every three are informed ones, or one among fibres."""
    fibres = core is None and len(problem.layout.by) > 1
    count = sum(informed and (number % 3 == 1) == fibres for number in numbers)
    batches = []
    if count and core is not None:
        batches.append(from_pure_cells(problem, core, drawn(problem, count, rng), rng))
    elif count:
        batches.append(from_one_group(problem, drawn(problem, count, rng), rng))
    if count < len(numbers):
        batches.append(unshifted(problem, drawn(problem, len(numbers) - count, rng)))
    return joined(*(parts.state for parts in batches))
