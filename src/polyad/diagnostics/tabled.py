"""How the result of a diagnostic shows itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from html import escape
from textwrap import fill

import pandas as pd

MOST_ROWS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Tabled(ABC):
    """A verdict in words above a table."""

    table: pd.DataFrame

    @abstractmethod
    def _summary(self) -> list[str]:
        """A headline, and any notes."""

    def _shown(self) -> pd.DataFrame:
        return self.table

    def __repr__(self) -> str:
        headline, *notes = self._summary()
        notes = [fill(note, 96, initial_indent="  - ", subsequent_indent="    ") for note in notes]
        rows = self._shown().to_string(float_format="{:.5g}".format, na_rep="", max_rows=MOST_ROWS)
        return "\n".join([fill(headline, 96), *notes, rows])

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{escape(line)}</p>" for line in self._summary())
        rows = self._shown().to_html(float_format="{:.5g}".format, na_rep="", max_rows=MOST_ROWS)
        return f'<div class="tex2jax_ignore mathjax_ignore">{text}{rows}</div>'
