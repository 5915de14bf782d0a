"""Names and labels for the modes of MATLAB arrays."""

import re
from collections.abc import Mapping, Sequence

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


def matching_vectors(shape: Sequence[int], vectors: Mapping[str, Array]) -> list[str]:
    """For each mode, the name of the one vector that can be its axis, or "" if there is doubt."""

    def telling(name: str) -> bool:
        return bool(_SUFFIX.search(name)) or names_a_mode(mode_name(name))

    found = []
    for mode, size in enumerate(shape):
        fitting = [
            name
            for name, levels in vectors.items()
            if len(levels) == size > 1
            and could_label(levels)
            and not _PROSE.search(name)
            # Numbers for each sample are more often concentrations than an axis.
            and (mode or levels.dtype.kind == "U" or telling(name))
        ]
        fitting = [name for name in fitting if telling(name)] or fitting
        fitting = [name for name in fitting if vectors[name].dtype.kind == "U"] or fitting
        same = len(fitting) > 0 and all(
            np.array_equal(vectors[n], vectors[fitting[0]]) for n in fitting
        )
        found.append(fitting[0] if same and shape.count(size) == 1 else "")
    return found
