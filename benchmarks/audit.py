"""How often the audit finds each planted fault, and how often it doubts a clean array.

python -m benchmarks.audit [arrays] [case ...]
"""

import sys

import numpy as np

import polyad
from polyad import Parafac


def study(rng):
    """A rank-3 signal of a random shape, with positive or signed loadings, and its noise."""
    shape = rng.integers(20, 46), rng.integers(8, 16), rng.integers(8, 16)
    draw = rng.standard_normal if rng.random() < 0.5 else lambda size: rng.exponential(1, size)
    signal = np.einsum("ir,jr,kr->ijk", *(draw((size, 3)) for size in shape))
    return signal, rng.uniform(0.03, 0.2) * signal.std() * rng.standard_normal(shape)


def clean(rng):
    return Parafac(3), sum(study(rng)), {}


def clean_autoscaled(rng):
    """Every variable has its own unit and baseline, and a like share of noise."""
    signal, noise = study(rng)
    data = signal / signal.std(axis=(0, 2), keepdims=True) + noise / signal.std()
    recoded = (data + rng.uniform(0, 9, data.shape[1:])) * 10 ** rng.uniform(
        -2, 2, (len(data[0]), 1)
    )
    return Parafac(3, preprocess="autoscale"), recoded, {}


def clean_small(rng):
    model, data, stated = clean_autoscaled(rng)
    return model, data[:10, :6, :6], stated


def clean_skewed(rng):
    """Free transformations would gain here by squeezing the many small values."""
    shape = rng.integers(12, 30), rng.integers(6, 12), 6, 5
    signal = np.einsum("ir,jr,kr,lr->ijkl", *(rng.lognormal(0, 0.6, (size, 3)) for size in shape))
    error = rng.uniform(0.03, 0.2) * signal.std() * rng.standard_normal(shape)
    return Parafac(3, preprocess="center"), signal + error, {}


def clean_gaps(rng):
    data = sum(study(rng))
    return Parafac(3), np.where(rng.random(data.shape) < 0.2, np.nan, data), {}


def clean_peaks(rng):
    return Parafac(3), peaks(rng, 0.0), {}


def dominance(rng):
    data = sum(study(rng))
    data[:, rng.integers(8)] *= 10 ** rng.uniform(1, 3)
    return Parafac(3), data, {}


def baseline(rng):
    data = sum(study(rng))
    varying = [(0, 1, 0), (1, 0, 0), (0, 1, 1)][rng.integers(3)]
    shape = np.where(varying, data.shape, 1)
    return Parafac(3), data + rng.uniform(0.3, 3) * data.std() * rng.standard_normal(shape), {}


def noise(rng):
    signal, error = study(rng)
    signal[:, rng.choice(8, rng.integers(1, 3), replace=False)] = 0
    return Parafac(3, preprocess="autoscale"), signal + error, {}


def bent(rng):
    data = sum(study(rng))
    data = (data - data.mean(axis=(0, 2), keepdims=True)) / data.std(axis=(0, 2), keepdims=True)
    for variable in range(data.shape[1]):
        bend = (np.exp, lambda z: z**3, lambda z: np.arctan(3 * z))[variable % 3]
        data[:, variable] = bend(data[:, variable])
    return data


def level(rng):
    return Parafac(3, preprocess="autoscale"), bent(rng), {"level": "interval", "within": 1}


def recoding(rng):
    return Parafac(3), sum(study(rng)), {"level": "interval", "within": 1}


def peaks(rng, shift):
    samples, times = rng.integers(12, 25), np.arange(40.0)
    delays = shift * rng.uniform(-1, 1, (samples, 1, rng.choice([1, 3])))
    profiles = np.exp(-0.5 * ((times[:, None] - [13, 20, 27] - delays) / 3.5) ** 2)
    scores, spectra = rng.uniform(0.2, 1, (samples, 3)), rng.exponential(1, (20, 3))
    signal = np.einsum("ir,ijr,kr->ijk", scores, profiles, spectra)
    return signal + rng.uniform(0.005, 0.05) * signal.std() * rng.standard_normal(signal.shape)


def drift(rng):
    return Parafac(3), peaks(rng, rng.uniform(1, 4)), {}


CLEAN = clean, clean_autoscaled, clean_small, clean_skewed, clean_gaps, clean_peaks
FAULTS = dominance, baseline, noise, level, recoding, drift


def kinds(case, seed):
    model, data, stated = case(np.random.default_rng(seed))
    return {finding.kind for finding in polyad.audit(model, data, **stated).findings}


if __name__ == "__main__":
    arrays = int(sys.argv[1]) if sys.argv[1:] else 20
    for case in [c for c in CLEAN + FAULTS if c.__name__ in sys.argv[2:] or not sys.argv[2:]]:
        found = [kinds(case, seed) for seed in range(100, 100 + arrays)]
        if case in CLEAN:
            alarms = [own for own in found if own]
            print(f"{case.__name__}: false alarms in {len(alarms)} of {arrays}", *alarms)
        else:
            hits = sum(case.__name__ in own for own in found)
            print(f"{case.__name__}: found in {hits} of {arrays}")
