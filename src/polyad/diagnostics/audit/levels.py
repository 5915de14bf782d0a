"""Refits under permissible recodings, and at the next lower measurement level."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.adjust.scaling import OptimalScaling
from polyad.adjust.sets import by_set
from polyad.cells import Cells
from polyad.diagnostics.audit.case import Case
from polyad.diagnostics.refitting import fit_quietly
from polyad.errors import InputError
from polyad.labels import Labels, listed
from polyad.linalg import Array, without
from polyad.models import Fit, Model
from polyad.preprocess import (
    CalibrationCurve,
    Center,
    NeutralPoint,
    ResponseFactor,
    Scale,
    apply_steps,
)
from polyad.preprocess.step import modes_setting, positions

LEVELS = ("absolute", "ratio", "interval", "ordinal", "nominal")
RECODINGS = 3
"""One random recoding may happen to be mild."""
MOST_CATEGORIES = 20
"""With more distinct values in a set, a nominal fit could give each cell any value it likes."""
BEND_DEGREE, LONGEST_STEP = 3, 100.0
"""A cubic can follow both a curve and an S. The step along it is bounded against a flat loss."""
BENDS = (np.exp, lambda z: z**3, np.arctan, lambda z: -np.exp(-z))
"""Increasing functions of each shape: convex, steep at the ends, flat at the ends, concave."""


@dataclass(frozen=True)
class Measurement:
    """What the numbers are taken to mean, and the modes within whose levels they compare."""

    level: str
    within: tuple[int, ...]

    @staticmethod
    def of(model: Any, labels: Labels, level: Any, within: Any) -> "Measurement":
        """As stated; otherwise as the model's own scaling and centring imply."""
        sample, steps = labels.position(model.sample_mode), model.preprocess
        implied = sorted({mode for step in steps for mode in step.scaled_modes(labels, sample)})
        if model.scaling is not None:
            implied = list(positions(model.scaling.within, labels))
            if level is None:
                own = model.scaling.level
                level = own if own in LEVELS else "ordinal"
        elif level is None:
            centred = model.offsets or model._centred_terms(labels)
            level = "interval" if centred else "ratio"
        if str(level).lower() not in LEVELS:
            raise InputError(f"level must be one of {listed([*map(repr, LEVELS)])}, not {level!r}")
        default = tuple(implied if model.scaling is not None else implied[:1])
        modes = positions(modes_setting(within, "within"), labels, default)
        if len(modes) == len(labels.modes):
            raise InputError("within must leave out a mode, or no two cells could be compared")
        return Measurement(level.lower(), tuple(sorted(modes)))

    def names(self, labels: Labels) -> tuple[str, ...]:
        """The modes of ``within``."""
        return tuple(labels.modes[mode] for mode in self.within)

    def phrase(self, labels: Labels) -> str:
        """The level and the conditionality in words."""
        where = f"each {' and '.join(self.names(labels))}" if self.within else "the whole array"
        return f"{self.level} data within {where}"

    def scaling(self, labels: Labels) -> OptimalScaling:
        """The optimal scaling that is blind to the recodings of this level."""
        names = self.names(labels)
        return OptimalScaling(self.level, within=names[0] if len(names) == 1 else names or None)


def recoded_jobs(case: Case, measurement: Measurement) -> list[tuple[Model[Any], Cells]]:
    """The model with the data in other, equally valid numbers."""
    if measurement.level == "absolute":
        return []
    # Outside information is stated in the data's own units, so it is applied first.
    steps, external = case.model.preprocess, 0
    while steps[external:] and isinstance(
        steps[external], NeutralPoint | ResponseFactor | CalibrationCurve
    ):
        external += 1
    cells = apply_steps(steps[:external], case.cells, case.fit.arrays)
    model = replace(case.model, preprocess=steps[external:])
    rng = np.random.default_rng(case.options.seed)
    return [(model, _recoded(cells, measurement, rng)) for _ in range(RECODINGS)]


def _observed_values(cells: Cells) -> Array:
    return np.where(True if cells.observed is None else cells.observed, cells.values, np.nan)


def _recoded(cells: Cells, measurement: Measurement, rng: np.random.Generator) -> Cells:
    values = _observed_values(cells)
    sets = np.moveaxis(values, measurement.within, range(len(measurement.within)))
    for place in np.ndindex(sets.shape[: len(measurement.within)]):
        own = sets[place]
        seen = ~np.isnan(own)
        if seen.any():
            own[seen] = _recode(own[seen], measurement.level, rng)
    return cells.holding(values)


def _recode(values: Array, level: str, rng: np.random.Generator) -> Array:
    """Another permissible coding. Positive values stay positive, since a log may follow."""
    unit, spread = 10 ** rng.uniform(-1, 1), values.std()
    if level == "ratio" or not spread:
        return unit * values
    if level == "interval":
        return unit * (values + spread * rng.uniform(0, 5))
    ranks = np.unique(values, return_inverse=True)[1].ravel() + 1
    if level == "nominal":
        return unit * spread * (1.0 + rng.permutation(ranks.max()))[ranks - 1]
    # Through the ranks, so that far-out values neither overflow nor merge.
    bent = BENDS[rng.integers(len(BENDS))](4 * ranks / (ranks.max() + 1) - 2)
    return unit * spread * ((bent - bent.min()) / bent.std() + rng.uniform(0.1, 5))


def lower_level(case: Case, measurement: Measurement) -> Measurement | None:
    """The next lower level, if it is one at which a fit can mean anything."""
    if measurement.level == "nominal":
        return None
    lower = replace(measurement, level=LEVELS[LEVELS.index(measurement.level) + 1])
    if lower.level == "nominal":
        rows = np.sort(by_set(_observed_values(case.cells), lower.within))
        if (np.diff(rows) > 0).sum(axis=-1).max() >= MOST_CATEGORIES:
            case.skipped.append("The data have too many distinct values for a nominal refit.")
            return None
    return lower


def lowered_job(case: Case, measurement: Measurement) -> tuple[Model[Any], Cells]:
    """The model with optimal scaling, and with offsets in place of centring, which mixes ranks."""
    arrays = {
        name: (axes, 0 * values if name.startswith("step_") and "_mean_" in name else values)
        for name, (axes, values) in case.fit.arrays.items()
    }
    cells = apply_steps(case.model.preprocess, case.cells, arrays)
    return replace(with_scaling(case, measurement), preprocess=()), cells


def bend(case: Case, measurement: Measurement) -> float:
    """The share of the residual variance that a curve in each set's modelled values removes.

    Fits with free transformations cannot tell, since they also gain by squeezing the noise.
    """
    model, cells = lowered_job(case, replace(measurement, level="interval"))
    (fit,) = case.refits("at the interval level", [(model, cells)])
    if fit is None:
        return 0.0
    working = fit.working_cells(cells)
    curve, count = _curve(fit, working, measurement.within)
    terms = {*fit._adjustments.terms, measurement.within}
    plain = replace(model, scaling=None, offsets=sorted(terms))

    def loss(step: float) -> float:
        straightened = working.holding(working.values - step * curve)
        return float(fit_quietly(plain, straightened, case.options, fit).loss)

    # The components have absorbed much of the curve, so the best step can be far beyond one.
    before, after = loss(0.0), loss(1.0)
    slope = np.sum(curve**2 * (1.0 if cells.weights is None else cells.weights))
    if (curvature := after - before + 2 * slope) > 0:
        after = min(after, loss(min(slope / curvature, LONGEST_STEP)))
    unit = case.fit.record.total / fit.record.total
    return case.gain(before * unit, after * unit, count * (BEND_DEGREE - 1))


def _curve(fit: Fit, working: Cells, within: tuple[int, ...]) -> tuple[Array, int]:
    """The residuals' polynomial in each set's modelled values, less its line; and how many sets."""
    modelled = fit._modelled()
    errors, values = _observed_values(working) - modelled, fit._adjustments.with_offsets(modelled)
    roots = np.sqrt(
        np.broadcast_to(1.0 if working.weights is None else working.weights, errors.shape)
    )
    curve, count = np.zeros(errors.shape), 0
    for places in by_set(np.arange(errors.size).reshape(errors.shape), within):
        places = places[~np.isnan(errors.take(places)) & (roots.take(places) > 0)]
        if len(places) > BEND_DEGREE + 1 and np.ptp(values.take(places)):
            root = roots.take(places)
            own = values.take(places)
            powers = np.vander((own - own.mean()) / own.std(), BEND_DEGREE + 1, increasing=True)
            basis = np.linalg.qr(powers * root[:, None])[0][:, 2:]
            curve.put(places, basis @ (errors.take(places) * root @ basis) / root)
            count += 1
    return curve, count


def with_scaling(case: Case, measurement: Measurement) -> Model[Any]:
    """The model that is blind to the recodings of a level."""
    labels, model = case.cells.labels, case.model
    terms = [tuple(map(labels.position, term)) for term in model.offsets]
    terms += model._centred_terms(labels)
    offsets = [
        tuple(labels.modes[m] for m in term) for term in {tuple(sorted(t)): 0 for t in terms}
    ]
    steps = [
        step
        for step in model.preprocess
        if not (step.centred_terms(labels, case.sample) or step.scaled_modes(labels, case.sample))
    ]
    scaling = measurement.scaling(labels)
    return replace(model, preprocess=steps, offsets=offsets, scaling=scaling)


def invariant_model(case: Case, measurement: Measurement) -> Model[Any]:
    """The simplest change of the model under which permissible recodings change nothing."""
    labels, model = case.cells.labels, case.model
    if measurement.level in ("ordinal", "nominal") or model.scaling is not None:
        return with_scaling(case, measurement)
    names = measurement.names(labels)
    steps: list[Any] = [Scale(names[0] if len(names) == 1 else names, jointly=len(names) > 1)]
    if measurement.level == "interval":
        others = without(labels.modes, *measurement.within)
        across = case.fit.sample_mode if case.fit.sample_mode in others else others[-1]
        steps.insert(0, Center(across))
    return replace(model, preprocess=[*model.preprocess, *steps])
