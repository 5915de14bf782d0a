"""What a command has to say, for a reader or for a program."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from polyad.description import plain

if TYPE_CHECKING:
    from polyad.diagnostics.calibration import Calibration
    from polyad.models import Fit


@dataclass(frozen=True)
class Result:
    """The same outcome as text and as plain data, and the files that were written."""

    text: str
    data: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[Path] = ()

    def show(self, as_json: bool) -> None:
        """Print it. JSON is one object, with null for a number that is not finite."""
        if as_json:
            whole = _finite(plain({**self.data, "files": self.files}))
            print(json.dumps(whole, default=str, indent=2, allow_nan=False))
            return
        wrote = "\n  ".join(["Wrote", *map(str, self.files)]) if self.files else ""
        print("\n\n".join(filter(None, [self.text, wrote])))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not isfinite(value) else value


def rows(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """A table with its index, as one mapping for each row."""
    return table.reset_index(allow_duplicates=True).to_dict("records")


def fit_data(fit: "Fit") -> dict[str, Any]:
    """What the summary of a fit says."""
    names = "model", "loss", "explained", "likelihood", "converged", "stop_reason"
    return {
        **{name: getattr(fit, name) for name in names},
        "shape": dict(zip(fit.modes, fit.labels.shape)),
        "starts": rows(fit.starts),
        "summary": fit._facts(),
        "notes": fit.notes(),
    }


def calibration_data(calibration: "Calibration") -> dict[str, Any]:
    """What the summary of a calibration says."""
    return {"analytes": rows(calibration.table), "notes": calibration.notes()}
