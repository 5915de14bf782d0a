"""Some of the groups, on which to run the starts when there are far more than the profiles need."""

from dataclasses import replace

import numpy as np

from polyad.constraints import Axis, Block
from polyad.devices import Large, on_host, space_of
from polyad.linalg import Array
from polyad.models.drift.layout import Layout
from polyad.models.drift.starts import extremes
from polyad.operands import Compressed, Data, Dense, Weighted

FEWEST_GROUPS, GROUPS_PER_COMPONENT = 60, 12
LEAST_SAVING = 3
"""Placing the other groups costs about as much as one more start, so a small saving is none."""


def subset(
    operand: Data, core: Compressed | None, layout: Layout, rng: np.random.Generator
) -> tuple[Data, Layout] | None:
    """The merged data and the layout of some groups, or None where all of them should be used."""
    count = max(FEWEST_GROUPS, GROUPS_PER_COMPONENT * layout.rank)
    block = layout.blocks[layout.by[0]]
    separable = len(layout.by) == 1 and all(own.by_level for own in block.constraints)
    # Beside a further mode, peaks that move apart fit better when all groups take part.
    apart = bool(layout.rest) and not layout.synchronized
    if apart or not separable or layout.groups < LEAST_SAVING * count:
        return None
    # The most unusual groups come first, so that a component which few of them hold is there.
    rows = on_host((operand if core is None else core.core).values).reshape(layout.groups, -1)
    order = rng.random(layout.groups)
    order[extremes(rows, count // 3, rng)] = -1.0
    chosen, times = np.sort(order.argsort()[:count]), len(layout.line.times)
    cells = (chosen[:, None] * times + np.arange(times)).ravel()
    blocks = [*layout.blocks]
    blocks[layout.by[0]] = Block(Axis.plain(count), layout.rank, block.constraints)
    fewer = replace(layout, blocks=blocks, observed=layout.observed * count // layout.groups)
    if isinstance(operand, Weighted):
        return Weighted(_rows(operand.values, cells), _rows(operand.weights, cells)), fewer
    return Dense(_rows(operand.values, cells)), fewer


def _rows(values: Large, cells: Array) -> Large:
    space = space_of(values)
    return values if values.shape[0] == 1 else space.xp.take(values, space.put(cells), axis=0)
