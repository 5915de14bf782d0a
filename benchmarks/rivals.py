"""The peers of the tasks in ``corners``. Each call is one start, and returns the modelled array."""

import contextlib
import io
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

import polyad
from benchmarks import peers
from polyad.linalg import sum_of_components


@dataclass(frozen=True)
class Rival:
    """A peer's call, how many starts its answer takes, and the arrays that it accepts."""

    name: str
    start: Callable[[xr.DataArray, polyad.Model, int], np.ndarray]
    starts: int = 10
    gaps: bool = False
    any_order: bool = True

    def takes(self, data: xr.DataArray) -> bool:
        return (self.gaps or not data.isnull().any()) and (self.any_order or data.ndim == 3)


def of_loadings(peer):
    return lambda *arguments: sum_of_components([own.T for own in peer(*arguments)])


def hals(data, model, seed):
    from tensorly.decomposition import non_negative_parafac_hals

    settings = {"init": "random", "random_state": seed, "tol": peers.TOL, "n_iter_max": 10000}
    return non_negative_parafac_hals(data.values, model.rank, **settings).to_tensor()


def admm(**constraints):
    def start(data, model, seed):
        from tensorly.decomposition import constrained_parafac

        settings = {"init": "random", "random_state": seed, "n_iter_max": 10000, **constraints}
        return constrained_parafac(data.values, model.rank, **settings).to_tensor()

    return start


def tensorly_tucker(data, model, seed):
    from tensorly.decomposition import tucker

    mask = data.notnull().values.astype(float) if data.isnull().any() else None
    ranks = [min(size, model.ranks) for size in data.shape]
    values = data.values if mask is None else data.fillna(0).values
    return tucker(values, ranks, mask=mask, tol=peers.TOL, n_iter_max=10000).to_tensor()


def tensorlab_tucker(data, model, seed):
    import pytensorlab

    ranks = tuple(min(size, model.ranks) for size in data.shape)
    with contextlib.redirect_stdout(io.StringIO()):
        return np.array(pytensorlab.lmlra(data.values, ranks)[0])


def tensorly_parafac2(data, model, seed):
    from tensorly.decomposition import parafac2

    return parafac2(list(data.values), model.rank, random_state=seed).to_tensor()


def pymcr(data, model, seed):
    from pymcr.mcr import McrAR

    logging.disable(logging.INFO)
    stacked = data.values.reshape(-1, data.shape[-1])
    peer = McrAR("NNLS", "NNLS", max_iter=10**6, tol_err_change=1e-12 * np.mean(stacked**2))
    peer.fit(stacked, ST=np.random.default_rng(seed).random((model.rank, data.shape[-1])))
    return peer.D_opt_.reshape(data.shape)


def tensortools(data, model, seed):
    from tensortools.cpwarp import fit_shifted_cp

    np.random.seed(seed)  # noqa: NPY002 (it has no other way to take one)
    values = np.ascontiguousarray(data.values.swapaxes(1, 2))
    return fit_shifted_cp(values, model.rank, max_shift_axis0=0.15).predict().swapaxes(1, 2)


TENSORLY = Rival("TensorLy", of_loadings(peers.tensorly), gaps=True)
OF_MODELS = {
    "Parafac": [Rival("pyTensorlab", of_loadings(peers.tensorlab), starts=1), TENSORLY],
    "non-negative": [Rival("TensorLy", hals), TENSORLY],
    "unimodal": [Rival("TensorLy", admm(unimodality={1: True}))],
    "Paralind": [Rival("plain ALS", of_loadings(peers.plain_als), any_order=False)],
    "Tucker": [
        Rival("pyTensorlab", tensorlab_tucker, starts=1),
        Rival("TensorLy", tensorly_tucker, starts=1, gaps=True),
    ],
    "Parafac2": [Rival("TensorLy", tensorly_parafac2, any_order=False)],
    "Mcr": [Rival("pyMCR", pymcr, any_order=False)],
    "Shifted": [Rival("tensortools", tensortools, any_order=False)],
}


def tlviz_consistency(fit, data):
    from tlviz.model_evaluation import core_consistency

    loadings = [own.values for own in fit.loadings.values()]
    return lambda: core_consistency((None, loadings), data.values, normalised=False)


def tlviz_outliers(fit, data):
    from tlviz.outliers import compute_outlier_info

    loadings = [own.values for own in fit.loadings.values()]
    return lambda: compute_outlier_info((None, loadings), data.values)


OF_FITS = {"core_consistency": tlviz_consistency, "outliers": tlviz_outliers}
"""TLViz's calls, for complete arrays."""
