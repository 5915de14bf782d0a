"""How the steps of a fit would come out for resamples of its samples, all at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from polyad.chunks import summed
from polyad.labels import Labels
from polyad.linalg import Array, without
from polyad.operands import Dense
from polyad.operands.resampled import Resamples
from polyad.preprocess.moments import Autoscale, Scale
from polyad.preprocess.step import Step

CONSTANT = 1e-9
"""A slab with less than this share of its usual mean square may hold nothing but rounding."""


@dataclass(frozen=True)
class Relearning:
    """The last steps, which each resample learns anew. Those before treat each sample by itself."""

    sample: int
    centred: bool
    scaled: int | None

    @staticmethod
    def of(steps: Sequence[Step], labels: Labels, sample: int) -> "Relearning | None":
        """None unless they are centring across the samples, scaling within a mode, or both."""
        parts = [p for s in steps for p in (s.parts() if isinstance(s, Autoscale) else [s])]
        scaled, others = None, tuple(without(range(len(labels.modes)), sample))
        if parts and (modes := parts[-1].scaled_modes(labels, sample)) in [(m,) for m in others]:
            scaled, parts = modes[0], parts[:-1]
        if centred := bool(parts) and parts[-1].centred_terms(labels, sample) == [others]:
            parts = parts[:-1]
        for step in parts:
            if isinstance(step, Scale) and step.scaled_modes(labels, sample) != (sample,):
                return None
            if any(sample not in term for term in step.centred_terms(labels, sample)):
                return None
        return Relearning(sample, centred, scaled)

    @property
    def needed(self) -> bool:
        """Whether there are any such steps."""
        return self.centred or self.scaled is not None

    def resamples(self, data: Dense, counts: Array) -> Resamples | None:
        """Those of the preprocessed data. None if one has a slab that cannot be scaled."""
        mode = int(self.sample == 0) if self.scaled is None else self.scaled
        drawn = counts.sum(axis=1, keepdims=True)
        squares = counts @ _squares(data.values, self.sample, mode)
        usual = squares.mean()
        if self.centred:
            shares = [counts / drawn if m == self.sample else None for m in range(len(data.shape))]
            squares -= drawn * _squares(data.reduced(shares), self.sample, mode)
        if self.scaled is None:
            return Resamples(self.sample, counts, squares.sum(axis=1), self.centred)
        if squares.min() < CONSTANT * usual:
            return None
        cells = drawn * (data.size / data.shape[self.sample] / data.shape[mode])
        totals, scales = cells[:, 0] * data.shape[mode], np.sqrt(squares / cells)
        return Resamples(self.sample, counts, totals, self.centred, {mode: scales})


def _squares(values: Array, first: int, second: int) -> Array:
    """Σ x² for each pair of levels of two modes."""
    return summed(values, lambda _: partial(_chunk_squares, first, second), [(first, second)])[0]


def _chunk_squares(first: int, second: int, chunk: Array) -> list[Array]:
    axes = list(range(chunk.ndim))
    return [np.einsum(chunk, axes, chunk, axes, [first, second])]
