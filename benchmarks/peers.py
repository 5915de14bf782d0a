"""The peers. Each function runs one start, and returns its loadings with the weights folded in."""

import contextlib
import io

import numpy as np
import xarray as xr

import polyad
from polyad.labels import Labels

# The loosest round tolerance at which the iterative peers end within about 1e-5 of the best loss.
TOL = 1e-8


def tensorlab(data: xr.DataArray, model, seed: int) -> list[np.ndarray]:
    import pytensorlab

    with contextlib.redirect_stdout(io.StringIO()):
        return list(pytensorlab.cpd(data.values, model.rank, print_steps=False)[0].factors)


def tensorly(data: xr.DataArray, model, seed: int) -> list[np.ndarray]:
    from tensorly.decomposition import non_negative_parafac, parafac

    mask = data.notnull().values.astype(float) if data.isnull().any() else None
    values = data.values if mask is None else data.fillna(0).values
    settings = {"init": "random", "random_state": seed, "tol": TOL, "n_iter_max": 10000}
    if model.constraints:
        weights, factors = non_negative_parafac(values, model.rank, mask=mask, **settings)
    else:
        weights, factors = parafac(values, model.rank, mask=mask, linesearch=True, **settings)
    return [factors[0] * weights, *factors[1:]]


def ttb(data: xr.DataArray, model, seed: int) -> list[np.ndarray]:
    import pyttb

    rng = np.random.default_rng(seed)
    start = pyttb.ktensor([np.asfortranarray(rng.random((n, model.rank))) for n in data.shape])
    tensor = pyttb.tensor(data.values)
    found = pyttb.cp_als(tensor, model.rank, TOL, 10000, init=start, printitn=0)[0]
    return [found.factor_matrices[0] * found.weights, *found.factor_matrices[1:]]


def plain_als(data: xr.DataArray, model: polyad.Paralind, seed: int) -> list[np.ndarray]:
    """The alternating least squares of Bro et al. (2009, appendix A), with any H fixed."""
    rng, values = np.random.default_rng(seed), data.values
    given = Labels.of(data).by_position(model.dependencies, "dependencies")
    matrices = [np.asarray(given.get(mode, np.eye(model.rank))) for mode in range(3)]
    loadings = [rng.random((size, len(H))) @ H for size, H in zip(values.shape, matrices)]
    unfolded = [np.moveaxis(values, m, 0).reshape(size, -1) for m, size in enumerate(values.shape)]
    total, previous = np.vdot(values, values), np.inf
    for _ in range(50000):
        for mode, H in enumerate(matrices):
            first, second = (own for other, own in enumerate(loadings) if other != mode)
            gram = (first.T @ first) * (second.T @ second)
            target = unfolded[mode] @ (first[:, None] * second).reshape(-1, model.rank)
            loadings[mode] = np.linalg.solve(H @ gram @ H.T, H @ target.T).T @ H
        loss = total + np.vdot(loadings[2] @ gram - 2 * target, loadings[2])
        if previous - loss < TOL * loss:
            break
        previous = loss
    return loadings


PEERS = {"pyTensorlab": tensorlab, "TensorLy": tensorly, "pyttb": ttb, "plain ALS": plain_als}
ONE_CALL = {"pyTensorlab"}
"""Peers that are timed on one default call, since they start from a direct solution."""
