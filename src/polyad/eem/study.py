"""Sort the files of a study into EEMs, absorbance, correction factors and dilutions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from polyad.eem.block import NoEemError, find_block
from polyad.eem.companions import (
    Spectrum,
    dilution_header,
    dilutions_in,
    spectra_in,
)
from polyad.eem.corrections import REACH
from polyad.eem.layouts import Eem, Hints, to_eem
from polyad.eem.pairing import key
from polyad.eem.reading import require_room
from polyad.eem.record import AXES
from polyad.eem.sources import Source, tables
from polyad.errors import InputError
from polyad.io.delimited import Table
from polyad.labels import listed
from polyad.linalg import Array

_CORRECTION = re.compile(r"[ck]orr|calib|factor", re.I)
_OF_AXIS = {
    "emission": re.compile(r"(?<![a-z])(mc|em)|emis|em(?![a-z])", re.I),
    "excitation": re.compile(r"(?<![a-z])(xc|ex)|exci|ex(?![a-z])", re.I),
}


@dataclass
class Study:
    """What some files hold."""

    eems: dict[Source, Eem] = field(default_factory=dict)
    spectra: list[Spectrum] = field(default_factory=list)
    dilution_tables: dict[Source, Table] = field(default_factory=dict)
    others: dict[Source, InputError] = field(default_factory=dict)

    @staticmethod
    def of(
        paths: Sequence[Path], hints: Hints, decimal: str | None, encoding: str | None
    ) -> "Study":
        """Read each file once. A damaged EEM or spectrum is an error."""
        study, reasons = Study(), []
        for source, table in tables(paths, decimal, encoding):
            with source.blamed():
                if reason := study._add(source, table, hints):
                    reasons.append(f"{source}: {reason}")
            if len(study.eems) == 1 and source in study.eems:
                require_room(len(paths), study.eems[source].values.size)
        if not study.eems:
            raise InputError(f"none of the files holds an EEM. {reasons[0] if reasons else ''}")
        measured = {key(own.name) for own in study.spectra} - {key(own.name) for own in study.eems}
        for source, reason in study.others.items():
            # Its sample has an absorbance, so this was meant to be an EEM.
            if key(source.name) in measured:
                raise InputError(f"{source}: {reason}; mend it, or leave it out (--exclude)")
        return study

    def _add(self, source: Source, table: Table, hints: Hints) -> InputError | None:
        """File a table, and say why it is no EEM."""
        block = None
        try:
            block = find_block(table)
            self.eems[source] = to_eem(block, hints)
        except InputError as error:
            if dilution_header(table) or re.search("dilut", source.name, re.I):
                if block is not None and block.values.shape[1] > 2 and block.columns is not None:
                    raise
                self.dilution_tables[source] = table
            elif not isinstance(error, NoEemError):
                raise
            elif block is None or "component 0" in table.lines[block.start - 1]:
                # Loadings from an earlier fit of the study are no spectra of samples.
                self.others[source] = error
            else:
                self.spectra += spectra_in(source, block)
            return error
        return None

    def absorbance(self) -> list[Spectrum]:
        """The spectra that carry the name of an EEM."""
        keys = {key(source.name) for source in self.eems}
        return [own for own in self.spectra if key(own.name) in keys]

    def unclaimed(self) -> list[Spectrum]:
        """The other spectra."""
        claimed = set(map(id, self.absorbance()))
        return [own for own in self.spectra if id(own) not in claimed]

    def corrections(self, axes: Sequence[Array]) -> dict[str, Spectrum]:
        """The factors for each axis. Their names or their ranges must leave no doubt."""
        found: dict[str, Spectrum] = {}
        for own in filter(is_correction, self.unclaimed()):
            named = [axis for axis in AXES if _OF_AXIS[axis].search(own.name)]
            low, high = own.wavelengths[0] - REACH, own.wavelengths[-1] + REACH
            covered = [axis for axis, at in zip(AXES, axes) if low <= at[0] and at[-1] <= high]
            fitting = named if len(named) == 1 else covered
            called_so = len(named) == 1 or _CORRECTION.search("/".join(own.source.path.parts[-2:]))
            if len(fitting) != 1 or fitting[0] in found or not called_so:
                rivals = [own, *found.values()]
                raise InputError(
                    "cannot tell which correction factors belong to which axis, among "
                    f"{listed([str(one.source) for one in rivals])}; name the files with "
                    "--emission-correction and --excitation-correction, or --skip spectral"
                )
            found[fitting[0]] = own
        return found

    def dilutions(self) -> "pd.Series[float] | None":
        """The factors of all dilution tables."""
        found = []
        for source, table in self.dilution_tables.items():
            with source.blamed():
                found.append(dilutions_in(table))
        return pd.concat(found) if found else None


def is_correction(spectrum: Spectrum) -> bool:
    """Whether a spectrum that belongs to no sample may be correction factors."""
    place, values = "/".join(spectrum.source.path.parts[-2:]), spectrum.values
    if re.search("abs|uv", place, re.I) or not (values[~np.isnan(values)] > 0).all():
        return False
    # Absorbance fades towards zero at long wavelengths, and factors do not.
    return bool(_CORRECTION.search(place) or np.fmin.reduce(values) > 0.05)
