"""Names and labels for the modes of MATLAB arrays."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from polyad.io.tabular.levels import is_monotonic, names_a_mode
from polyad.labels import RESERVED, names_samples
from polyad.linalg import Array

_SHORT = {"em": "emission", "ex": "excitation", "wl": "wavelength"}
_PROSE = re.compile("read_?me|descr|comment|note|info|history|eval|^ans$|^dim", re.IGNORECASE)
_SUFFIX = re.compile("(?<=..)(?:_?axis|_?labels?|_?names?|(?-i:Ax)|_ax)$|(?<=^e[mx])ax$", re.I)


def mode_name(written: str) -> str:
    """A mode's name from a title or a variable: ``TimeAxis`` is time, and ``EmAx`` emission."""
    name = _SUFFIX.sub("", written.strip())
    name = name.lower() if name.istitle() else name
    return _SHORT.get(name.lower(), "sample" if names_samples(name) else name)


def distinct_modes(names: Sequence[str]) -> list[str]:
    """The names, with defaults for blank and repeated ones. MATLAB users put samples first."""
    usable = [n if names.count(n) == 1 and n not in RESERVED else "" for n in names]
    if "sample" not in usable and "" in usable and (not usable[0] or usable.count("") == 1):
        usable[usable.index("")] = "sample"
    return [name or f"mode_{mode}" for mode, name in enumerate(usable)]


def could_label(levels: Array) -> bool:
    """Whether these are distinct texts, or numbers that only rise or only fall."""
    if levels.dtype.kind == "U":
        return len(set(levels.tolist()) - {""}) == len(levels)
    return is_monotonic(levels)


class Vectors(dict[str, Array]):
    """The vectors of a workspace by name, looked through once for all of its arrays."""

    def axes(self, shape: Sequence[int]) -> list[str]:
        """For each mode, the name of the one vector that can be its axis, or "" in doubt."""
        return [
            self._axes.get((size, not mode), "") if shape.count(size) == 1 else ""
            for mode, size in enumerate(shape)
        ]

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape that ``DimX`` gives, under the key ``x``."""
        return {
            name.lower()[3:].lstrip("_"): tuple(map(int, own))
            for name, own in self.items()
            if name.lower().startswith("dim")
            and own.dtype.kind == "f"
            and 2 < len(own) < 33
            and ((own >= 1) & (own < 2**53) & (own == own.round())).all()
        }

    @cached_property
    def _axes(self) -> dict[tuple[int, bool], str]:
        """By the size of a mode, and by whether it is the first."""
        fitting = defaultdict(list)
        for name, levels in self.items():
            if len(levels) > 1 and could_label(levels) and not _PROSE.search(name):
                fitting[len(levels), False].append(name)
                # Numbers for each sample are more often concentrations than an axis.
                if levels.dtype.kind == "U" or _telling(name):
                    fitting[len(levels), True].append(name)
        return {key: self._only(names) for key, names in fitting.items()}

    def _only(self, names: list[str]) -> str:
        names = list(filter(_telling, names)) or names
        first, *others = [name for name in names if self[name].dtype.kind == "U"] or names
        return first if all(np.array_equal(self[first], self[name]) for name in others) else ""


def _telling(name: str) -> bool:
    return bool(_SUFFIX.search(name)) or names_a_mode(mode_name(name))
