"""The options of ``polyad eem``, checked before any file is read."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polyad.errors import InputError

SKIPPABLE = ("spectral", "blank", "inner-filter", "raman", "dilution", "scatter")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user typed."""

    paths: list[Path]
    output: Path
    indices: Path | None
    blank: list[str] | None
    average_blanks: bool
    absorbance: list[Path] | None
    emission_correction: Path | None
    excitation_correction: Path | None
    dilutions: Path | None
    skip: list[str] | None
    exclude: list[str] | None
    path_length: float
    baseline: str | None
    beyond: str
    raman_area: float | None
    rayleigh: str | None
    raman: str | None
    rayleigh2: str | None
    raman2: str | None
    zero_below: str | None
    interpolate: bool
    emission_range: str | None
    excitation_range: str | None
    rows: str | None
    excitation: str | None
    grid: str
    decimal: str | None
    encoding: str | None
    absorbance_limit: float

    def __post_init__(self) -> None:
        if unknown := self.skipped().difference(SKIPPABLE):
            raise InputError(f"--skip takes {', '.join(SKIPPABLE)}, not {min(unknown)!r}")
        self.scatter(), self.inner_filter(), self.ranges()

    def skipped(self) -> set[str]:
        """The steps to leave out."""
        return set(re.findall(r"[^,\s]+", ",".join(self.skip or []).lower().replace("_", "-")))

    def text(self) -> dict[str, str | None]:
        """How to read text files."""
        return {"decimal": self.decimal, "encoding": self.encoding}

    def scatter(self) -> dict[str, Any]:
        """The options of ``remove_scatter``."""
        options: dict[str, Any] = {}
        for name in ("rayleigh", "raman", "rayleigh2", "raman2", "zero_below"):
            if (text := getattr(self, name)) is not None and text.lower() == "none":
                options[name] = None
            elif text is not None:
                counts, form = ((1,), "30") if name == "zero_below" else ((1, 2), "15 or 20,5")
                sides = self._numbers(name, ",", counts, f"{form}, or none")
                options[name] = sides if len(sides) > 1 else sides[0]
        return options

    def inner_filter(self) -> dict[str, Any]:
        """The options of ``correct_inner_filter``."""
        baseline = self.baseline and self._numbers("baseline", "[-:,]", (2,), "680-700")
        return {
            "path_length": self.path_length,
            "baseline": baseline,
            "beyond": self.beyond,
            "limit": self.absorbance_limit,
        }

    def ranges(self) -> dict[str, slice]:
        """The wavelengths to keep."""
        return {
            axis: slice(*sorted(self._numbers(f"{axis}_range", "[-:,]", (2,), "250-500")))
            for axis in ("emission", "excitation")
            if getattr(self, f"{axis}_range")
        }

    def scans(self) -> Any:
        """The excitation wavelengths of files that lack them."""
        if self.excitation is None:
            return None
        form = "220:450:5, or 250,275,300"
        if ":" not in self.excitation:
            return self._numbers("excitation", ",", range(1, 10_000), form)
        first, last, step = self._numbers("excitation", ":", (3,), form)
        steps = abs(last - first) / step if step else np.inf
        if steps > 10_000 or abs(steps - round(steps)) > 1e-6:
            raise InputError(
                f"--excitation: steps of {step:g} do not lead from {first:g} to {last:g}"
            )
        return np.linspace(first, last, round(steps) + 1)

    def _numbers(self, name: str, separator: str, counts: Any, form: str) -> tuple[float, ...]:
        parts = re.split(separator, text := getattr(self, name))
        if len(parts) not in counts or not all(re.fullmatch(r" *\d+\.?\d* *", p) for p in parts):
            raise InputError(f"--{name.replace('_', '-')} is written as {form}, not {text!r}")
        return tuple(map(float, parts))
