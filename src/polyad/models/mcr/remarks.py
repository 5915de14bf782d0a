"""What the summary of a curve resolution says of empty rows and of rate constants."""

from typing import TYPE_CHECKING

import numpy as np

from polyad.constraints import Closure, Fixed
from polyad.labels import listed
from polyad.linalg import norms, unit_rows

if TYPE_CHECKING:
    from polyad.models.mcr.fit import McrFit


def empty_notes(fit: "McrFit") -> list[str]:
    """The runs and rows that hold only zeros."""
    runs, labels = fit.runs(), fit.labels
    closed = any(isinstance(own, Closure) for own in fit.model.on_concentrations(labels))
    spared = " Closure does not bind there, and the concentrations are zero." * closed
    notes = []
    blank = runs.zero.any(axis=1) & (runs.zero == runs.observed).all(axis=1)
    if blank.any():
        names = labels.name_levels(runs.modes[0], np.flatnonzero(blank))
        notes.append(f"Every cell is zero for {fit.sample_mode} {names}: it is empty.{spared}")
    if (rows := runs.zero & ~blank[:, None]).any():
        notes.append(f"Every cell is zero at {fit.name_rows(rows)}: those rows are empty.{spared}")
    return notes


def rate_facts(fit: "McrFit") -> dict[str, str]:
    """The species of each component, and the constants."""
    kinetics, constants = fit.model.kinetics, fit.rate_constants
    names = [*kinetics.absorbing, *["free"] * (fit.rank - len(kinetics.absorbing))]
    rates = zip(kinetics.reactions, constants.values, fit.rate_errors.values)
    return {
        "Components": ", ".join(f"{place} {name}" for place, name in enumerate(names)),
        "Rates": "; ".join(f"{step}: {k:.5g} ± {error:.2g}" for step, k, error in rates),
    }


def rate_notes(fit: "McrFit") -> list[str]:
    """What the data leave open about the constants and the species' spectra."""
    names, notes = fit.model.kinetics.reactions, []
    for first, second in fit.exchangeable:
        notes.append(
            f"The rate constants of {first} and {second} can be exchanged: with other spectra, "
            "that fits as well. A known spectrum, or a run from another mixture, would decide."
        )
    for a, b in np.argwhere(fit.arrays["either_order"][1] & ~fit.arrays["exchangeable"][1]):
        notes.append(
            f"Only the constraints on the spectra decide which of {names[a]} and {names[b]} is the "
            "faster."
        )
    if loose := [n for n, k, e in zip(names, fit.rate_constants, fit.rate_errors) if not e < k]:
        notes.append(
            f"The data do not determine the rate constant of {listed(loose)}. Try a simpler "
            "scheme, known spectra, or runs from other initial concentrations."
        )
    if open_ := open_spectra(fit):
        notes.append(
            f"The concentrations of {listed(open_)} are linearly dependent (rank deficiency), so "
            "their spectra are not unique. Name a silent species, fix a known spectrum, or add a "
            "run from other initial concentrations."
        )
    if fit.arrays["clock"][1].any():
        notes.append(
            f"The reaction is taken to start at each run's first {fit.varying_mode}, which lies "
            "far from zero. Kinetics(start=) sets another time."
        )
    return notes


def open_spectra(fit: "McrFit") -> list[str]:
    """The species whose spectra can change together without changing the model."""
    runs, species = fit.runs(), fit.model.kinetics.absorbing
    unknown = np.ones(fit.rank, dtype=bool)
    for own in fit.model.constraints_by_mode(fit.labels)[runs.modes[2]]:
        if isinstance(own, Fixed):
            axis = runs.whole_axis(fit.labels, runs.modes[2])
            unknown &= np.isnan(own.known(axis, fit.rank)).any(axis=0)
    places = np.flatnonzero(unknown[: len(species)])
    unit = unit_rows(fit.factors()[0][runs.observed].T[places])
    values, turn = np.linalg.eigh(unit @ unit.T)
    return [species[place] for place in places[norms(turn[:, values < 1e-12]) > 1e-4]]
