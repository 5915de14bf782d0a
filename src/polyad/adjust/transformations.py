"""The transformations of a fit, as a user sees them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.adjust.scaling import Kind
from polyad.adjust.table import Table
from polyad.labels import Labels, UnknownModeError, listed, show


def level_name(kind: Kind) -> str:
    """The measurement level of a kind of transformation."""
    return "ordinal" if kind in (Kind.PROBIT, Kind.UNTIED) else kind.name.lower()


class Transformations(Mapping[Any, xr.DataArray]):
    """For each set, its scaled values along the original ones.

    The key is the label of a slab, a tuple of labels in the order of the data's modes for a fibre,
    and ``()`` for the whole array. Probit sets also have the ``threshold`` above each value.
    """

    def __init__(self, labels: Labels, table: Table | None) -> None:
        self._labels, self._table, self._sets = labels, table, {}
        if table is not None:
            each = [labels.restore(np.zeros(labels.shape[m]), m) for m in table.term]
            levels = [own.get_index(own.dims[0]).tolist() for own in each]
            for number, own in table.transformations().items():
                place = np.unravel_index(number, table["sizes"].shape)
                key = tuple(level[index] for level, index in zip(levels, place))
                self._sets[number] = key[0] if len(key) == 1 else key, own
        self._numbers = {key: number for number, (key, _) in self._sets.items()}

    def __getitem__(self, key: Any) -> xr.DataArray:
        if key not in self._numbers:
            known = listed(list(map(show, self))) or "none"
            raise UnknownModeError(f"there is no transformation for {key!r}; there are {known}")
        own = self._sets[self._numbers[key]][1]
        coords: dict[str, Any] = {"original": own.original}
        if own.kind == Kind.PROBIT:
            coords["threshold"] = "original", own.upper
        return xr.DataArray(
            own.scaled, coords, "original", "scaled", {"level": level_name(own.kind)}
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def to_array(self) -> xr.DataArray:
        """All scaled values along ``category``, with their sets and original values as labels."""
        table, labels = self._table, self._labels
        if table is None:
            return xr.DataArray(np.empty(0), dims="category", name="scaled")
        sizes = table["sizes"]
        coords = {}
        for mode, grid in zip(table.term, list(np.indices(sizes.shape))):
            places, levels = np.repeat(grid.ravel(), sizes.ravel()), labels.levels(mode)
            coords[labels.modes[mode]] = places if levels is None else levels[places]
        own = {"original": table["original"]}
        if "likelihood" in table:
            latent = np.repeat(table["kinds"].ravel() == Kind.PROBIT, sizes.ravel())
            own["threshold"] = np.where(latent, table["upper"], np.nan)
        # The names of the user's modes come first.
        axis, *names = (name + "_" * (name in coords) for name in ("category", *own))
        coords |= dict(zip(names, own.values()))
        labelled = {name: (axis, values) for name, values in coords.items()}
        return xr.DataArray(table["scaled"], labelled, axis, "scaled")

    def to_frame(self) -> pd.DataFrame:
        """The same as a table, with a row for each category."""
        return self.to_array().to_dataframe().reset_index(drop=True)

    def __repr__(self) -> str:
        return f"<transformations of {len(self)} sets: {listed(list(map(show, self)))}>"
