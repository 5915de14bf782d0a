"""A small fit of every model, with labels that a page or a plot could mistake for code."""

import warnings
from functools import cache

import numpy as np
import xarray as xr

import polyad
from polyad import Parafac

ODD = ["<b>", "=1+1", "$x^{$", "_a", "<script>alert(1)</script>", '"><img onerror=x>', "样品" * 40]
SAMPLE, TIME, CHANNEL, UNITS = "_s<b>$^{$", "t$^{$", "_c$^{$<pre>", "$\\u^{$"
DRIFT = {"along": TIME, "by": SAMPLE}
MODELS = {
    "parafac": Parafac(2, preprocess=[polyad.Center(across=SAMPLE), polyad.Scale(within=CHANNEL)]),
    "paralind": polyad.Paralind({SAMPLE: [[1, 0, 0], [0, 1, np.nan]]}),
    "offsets": Parafac(1, offsets=[(SAMPLE,), (TIME, CHANNEL)]),
    "scaling": Parafac(2, scaling=polyad.OptimalScaling("interval", within=CHANNEL)),
    "tucker": polyad.Tucker({TIME: 3, CHANNEL: 2}),
    "paratuck2": polyad.Paratuck2((2, 2), sample_mode=2),
    "parafac2": polyad.Parafac2(2),
    "mcr": polyad.Mcr(2, constraints={}),
    "kinetics": polyad.Mcr(2, kinetics=polyad.Kinetics("A -> B", initial={"A": 1})),
    "shifted": polyad.Shifted(2, **DRIFT),
    "warped": polyad.Warped(2, **DRIFT, segments=2, synchronized=True),
}


def odd_study():
    values = polyad.simulate.chromatograms(8, 30, 6, peaks=2, shift=0.5).data.values
    coords = {
        SAMPLE: [*ODD, "plain"],
        TIME: (TIME, 0.5 * np.arange(30), {"units": UNITS}),
        CHANNEL: ODD[:6],
    }
    return xr.DataArray(values, coords, (SAMPLE, TIME, CHANNEL), "X", {"units": UNITS})


@cache
def fitted(name):
    data = odd_study()
    with warnings.catch_warnings(action="ignore", category=polyad.ConvergenceWarning):
        return MODELS[name].fit(data, starts=2, seed=3, tol=1e-5, max_iter=40), data


@cache
def mixing():
    """A fit whose components 1 and 2 share their scores, and so can mix in the other modes."""
    shared = {0: polyad.groups([1, 2])}
    data = polyad.simulate.planted((8, 9, 10), dependencies=shared, noise=0.01).data
    return polyad.Paralind(shared).fit(data), data
