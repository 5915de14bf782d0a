"""Chromatograms whose peaks drift from one sample to the next."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from polyad.errors import InputError, whole_number
from polyad.linalg import Array
from polyad.simulate.truth import (
    Planted,
    assemble,
    band,
    generator,
    noisy,
    require_room,
    sample_labels,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Drifting(Planted):
    """A simulation whose ``loadings["time"]`` are the profiles before they drift."""

    elution: xr.DataArray
    """Each sample's own profiles: (sample, time, component)."""
    shifts: xr.DataArray
    """The delays, with mean zero: (sample, component), or (sample) if synchronised."""
    warps: xr.DataArray
    """Where each node moves to, shift included: as ``shifts``, with ``node`` after the sample."""

    @property
    def clean(self) -> xr.DataArray:
        """The array without noise."""
        scores, _, spectra = (own.values for own in self.loadings.values())
        return self.data.copy(data=(self.elution.values * scores[:, None]) @ spectra.T)


def chromatograms(
    samples: int = 40,
    times: int = 60,
    channels: int = 150,
    *,
    peaks: int = 4,
    width: float = 3.5,
    spacing: float = 6.0,
    shift: float = 4.0,
    synchronized: bool = False,
    warp: float = 0.0,
    segments: int = 3,
    noise: float = 0.005,
    seed: int = 0,
) -> Drifting:
    """Co-eluting Gaussian peaks with distinct spectra: (sample, time, channel).

    Scores lie between 0.2 and 1. Time runs in steps of one, and the peaks lie around its middle.

    Parameters
    ----------
    peaks, width, spacing
        The number of peaks, their standard deviation, and the distance between neighbours.
    shift, synchronized
        Delays are drawn between ``-shift`` and ``shift`` and centred, for each peak of a sample
        or for all its peaks together.
    warp, segments
        How far each node of so many equal segments may move, on top of the shift.

    Examples
    --------
    >>> chromatograms(8, synchronized=True).shifts.dims
    ('sample',)
    """
    shape = (
        whole_number(samples, "samples"),
        whole_number(times, "times", 2),
        whole_number(channels, "channels"),
    )
    require_room((*shape[:2], max(channels, whole_number(peaks, "peaks"))))
    time, channel = np.arange(float(times)), np.arange(float(channels))
    nodes = np.linspace(0, time[-1], whole_number(segments, "segments") + 1)
    if not (width > 0 and shift >= 0 and np.isfinite([width, spacing, shift]).all()):
        raise InputError("width must be positive, shift zero or more, and they and spacing finite")
    if not 0 <= warp <= nodes[1] / 3:
        raise InputError(f"warp must lie between 0 and a third of a segment, {nodes[1] / 3:.3g}")
    rng = generator(seed)
    scores = rng.uniform(0.2, 1.0, (samples, peaks))
    bands = channels * (rng.permutation(peaks) + rng.uniform(0.3, 0.7, peaks)) / peaks
    spectra = band(channel, bands, channels * rng.uniform(0.04, 0.08, peaks))
    spectra += rng.uniform(0.2, 0.6, peaks) * band(
        channel, rng.uniform(0, channels, peaks), channels * rng.uniform(0.04, 0.12, peaks)
    )
    own = 1 if synchronized else peaks
    shifts = rng.uniform(-shift, shift, (samples, own))
    moves = rng.uniform(-warp, warp, (samples, len(nodes), own))
    shifts -= shifts.mean(axis=0)
    warps = nodes[:, None] + shifts[:, None] + moves - moves.mean(axis=0)
    centres = time.mean() + spacing * (np.arange(peaks) - (peaks - 1) / 2)
    elution = np.exp(-0.5 * ((_origins(time, nodes, warps) - centres) / width) ** 2)
    values = noisy((elution * scores[:, None]) @ spectra.T, noise, 0.0, rng)
    labels = sample_labels(samples, {"time": (time, "s"), "channel": (channel, "1")})
    plain = assemble(labels, values, [scores, band(time, centres, width), spectra], {})
    delays = labels.restore(shifts, 0, "component")
    moved = labels.restore(warps, 0, "node", "component").assign_coords(node=nodes)
    if synchronized:
        delays, moved = (own.isel(component=0, drop=True) for own in (delays, moved))
    profiles = labels.restore(elution, 0, 1, "component")
    return Drifting(plain.data, plain.loadings, {}, elution=profiles, shifts=delays, warps=moved)


def _origins(time: Array, nodes: Array, warps: Array) -> Array:
    """Where each time was before its warp: (sample, time, component)."""
    from scipy.interpolate import make_interp_spline

    return np.apply_along_axis(lambda moved: make_interp_spline(moved, nodes, k=1)(time), 1, warps)
