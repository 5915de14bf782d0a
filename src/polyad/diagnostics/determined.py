"""What ``uniqueness`` returns for every model that it covers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.labels import ByMode
from polyad.models.identify.verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class Uniqueness(ABC):
    """What can change in a fit without changing how well it fits."""

    fit: Any
    verdict: Verdict

    @property
    def status(self) -> xr.DataArray:
        """For each component: ``"unique"``, ``"not unique"``, ``"bounded"`` or ``"surface"``."""
        return self.fit.labels.restore(np.array(self.verdict.status), "component", name="status")

    @property
    def unique(self) -> ByMode:
        """For each mode, whether the data determine each component's loadings, up to scale."""
        firm, labels = ~self.verdict.latent.moving, self.fit.labels
        return ByMode(self.fit.modes, lambda m: labels.restore(firm[m], "component", name="unique"))

    @property
    def groups(self) -> list[list[int]]:
        """The sets of components that can mix."""
        return [group.tolist() for group in self.verdict.latent.groups if len(group) > 1]

    @property
    def free_directions(self) -> int:
        """The dimension of the Jacobian's null space, less the scalings."""
        return self.verdict.exact.directions

    @cached_property
    @abstractmethod
    def bands(self) -> ByMode:
        """For each mode, the lower and upper bound of the feasible loadings."""

    @property
    def table(self) -> pd.DataFrame:
        """Each component's status, and whether it is unique in each mode."""
        table = pd.DataFrame(~self.verdict.latent.moving.T, columns=list(self.fit.modes))
        table.insert(0, "status", self.verdict.status, allow_duplicates=True)
        return table.rename_axis("component")
