"""The result of a search for dependencies: fitted structures and the evidence for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any, overload

import pandas as pd

from polyad.models import Model
from polyad.models.paralind_fit import ParalindFit

ROWS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """One dependency structure, fitted."""

    fit: ParalindFit
    structure: str
    """The structure in a few words, such as ``sample 2+2+2``."""
    description: str
    """The same in sentences, with the components numbered as in ``fit``."""
    parameters: int
    """How many parameters the data determine: scalings and rotations do not count."""
    cancellation: float
    """The components' sums of squares over the model's. Well above 1, they cancel each other."""
    degenerate: bool
    """Whether the fit is degenerate, or nearly so."""
    score: float
    """The evidence against it, beyond that against the best candidate. Lower is better."""

    @property
    def model(self) -> Model[Any]:
        """The ``Parafac`` or ``Paralind`` model."""
        return self.fit.model

    @property
    def loss(self) -> float:
        """Σ w e² over the observed cells."""
        return self.fit.loss

    def __repr__(self) -> str:
        return (
            f"{self.description} (score {self.score:.1f}, loss {self.loss:.7g}, "
            f"{self.parameters} parameters{', degenerate' * self.degenerate})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Sequence[Candidate]):
    """The structures that were fitted, best first."""

    ranked: tuple[Candidate, ...]

    @overload
    def __getitem__(self, place: int) -> Candidate: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[Candidate]: ...
    def __getitem__(self, place: int | slice) -> Candidate | Sequence[Candidate]:
        return self.ranked[place]

    def __len__(self) -> int:
        return len(self.ranked)

    @property
    def table(self) -> pd.DataFrame:
        """The evidence, with one row for each candidate."""
        columns = ["structure", "score", "loss", "parameters", "cancellation", "degenerate"]
        rows = [[*(getattr(one, name) for name in columns), one.fit.converged] for one in self]
        return pd.DataFrame(rows, columns=[*columns, "converged"]).rename_axis("candidate")

    def __repr__(self) -> str:
        formats: Any = {
            "score": "{:.1f}".format,
            "loss": "{:.6g}".format,
            "cancellation": "{:.2f}".format,
        }
        lines = [
            fill(f"Best of {len(self)}: {self[0].description}", 96),
            self.table[:ROWS_SHOWN].to_string(formatters=formats, index_names=False),
        ]
        if len(self) > ROWS_SHOWN:
            lines.append(f"The other {len(self) - ROWS_SHOWN} are in .table.")
        if self[0].degenerate:
            lines.append("The best candidate is degenerate. Try fewer components, or constraints.")
        return "\n".join(lines)
