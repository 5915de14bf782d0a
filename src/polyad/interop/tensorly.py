"""CP, Tucker and PARAFAC2 fits to and from TensorLy."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import polyad
from polyad.cells import Cells
from polyad.engine import StopReason
from polyad.errors import ConvergenceWarning, InputError
from polyad.io.entry import optional
from polyad.linalg import Array, without
from polyad.models import Fit, Model, ParalindFit
from polyad.models.options import Options
from polyad.models.parafac2.fit import Parafac2Fit
from polyad.models.record import Record
from polyad.models.tucker.fit import TuckerFit

CHECK = Options(starts=1, tol=1e-6, max_iter=200)
"""Given factors have converged if so many further steps gain less than this share of the loss."""
EXACT = 1e-20
"""A loss below this share of the total is rounding."""


def to_tensorly(fit: Fit) -> Any:
    """A PARAFAC, PARALIND, Tucker or PARAFAC2 fit as TensorLy's tensor of that kind.

    It holds the components alone, in the units after preprocessing and without offsets. A mode
    that a Tucker model leaves whole gets the identity. PARAFAC2's modes are put in TensorLy's
    order: sample, varying, shared.

    Examples
    --------
    >>> import polyad
    >>> fit = polyad.Parafac(2).fit(polyad.simulate.planted((6, 7, 8), 2).data)
    >>> polyad.to_tensorly(fit).shape
    (6, 7, 8)
    """
    tl = optional("tensorly", "to_tensorly", "tensorly")

    def tensors(arrays: Any) -> list[Any]:
        return [tl.tensor(np.array(own)) for own in arrays]

    if isinstance(fit, ParalindFit):
        return tl.cp_tensor.CPTensor((None, tensors(fit.loadings.values())))
    if isinstance(fit, Parafac2Fit):
        factors, projections = _parafac2_parts(fit)
        return tl.parafac2_tensor.Parafac2Tensor((None, tensors(factors), tensors(projections)))
    if isinstance(fit, TuckerFit):
        sizes = zip(fit.modes, fit.labels.shape)
        factors = [fit.loadings[m].values if m in fit.loadings else np.eye(n) for m, n in sizes]
        return tl.tucker_tensor.TuckerTensor((*tensors([fit.core.values]), tensors(factors)))
    name = fit.model.name if isinstance(fit, Fit) else type(fit).__name__
    raise InputError(f"TensorLy has a form for PARAFAC, Tucker and PARAFAC2 fits, not {name}")


def _parafac2_parts(fit: Any) -> tuple[list[Array], list[Array]]:
    """A, B and C, and the orthonormal P of each sample, whose profiles are P B."""
    if len(fit.modes) != 3:
        raise InputError(f"TensorLy's PARAFAC2 has three modes, not {len(fit.modes)}")
    sample, varying = fit.model.roles(fit.labels)
    (shared,) = without(range(3), sample, varying)
    sizes, vectors = np.linalg.eigh(fit.cross_product.values)
    root = vectors * np.sqrt(sizes.clip(0)) @ vectors.T
    projections = []
    for profiles in fit.loadings[varying].values:
        end = max(np.flatnonzero(np.isfinite(profiles[:, 0])), default=len(profiles) - 1) + 1
        own = np.nan_to_num(profiles[:end])
        left, _, right = np.linalg.svd(own @ root, full_matrices=False)
        projections.append(left @ right)
    return [fit.loadings[sample].values, root, fit.loadings[shared].values], projections


def from_tensorly(decomposition: Any, data: Any, *, nonneg: bool = False) -> Fit:
    """TensorLy's CP, Tucker or PARAFAC2 tensor as a fit of ``data``, with its labels.

    The model's values stay as they are; only scale, sign and order follow Polyad's conventions.
    ``loss`` is that of the given factors. ``converged`` says whether further steps from them lower
    it by less than a millionth. To go on from there, use ``fit.model.fit(data, init=fit)``.

    Parameters
    ----------
    decomposition
        The tensor, or its tuple of parts.
    data
        What it was fitted to, with NaN for masked cells.
    nonneg
        Whether the factors were kept non-negative (for PARAFAC2, all but the profiles).

    Examples
    --------
    >>> import polyad
    >>> from tensorly.decomposition import parafac
    >>> data = polyad.simulate.planted((6, 7, 8), 2, noise=0.1).data
    >>> polyad.from_tensorly(parafac(data.values, 2, n_iter_max=1), data).converged
    False
    """
    model, factors, core = _given(decomposition, nonneg)
    cells = model.cells(data)
    if core is None and factors[1].ndim == 3 and cells.values.ndim == 3:
        lacking = max(cells.labels.shape[1] - factors[1].shape[1], 0)
        factors[1] = np.pad(factors[1], [(0, 0), (0, lacking), (0, 0)])
    if (shape := tuple(own.shape[-2] for own in factors)) != cells.labels.shape:
        raise InputError(f"the decomposition has the shape {shape}, the data {cells.labels.shape}")
    arrays = _standard_cp(factors) if core is None else _standard_tucker(factors, core, nonneg)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = [arrays[f"loadings_{mode}"] for mode in range(len(factors))]
        further = model.fit(data, init=start, max_iter=CHECK.max_iter, progress=False)
    # The further fit supplies the layout: the labels, the gaps and the levels without data.
    stored = dict(further.arrays)
    for name, values in arrays.items():
        stored[name] = stored[name][0], np.where(np.isnan(stored[name][1]), np.nan, values)
    fit = replace(further, arrays=stored)
    record = _record(cells, fit, further)
    if record.stop_reason == StopReason.MAX_ITER:
        for flags in {"degenerate", "redundant", "surplus"} & set(stored):
            stored[flags] = stored[flags][0], np.zeros_like(stored[flags][1])
    return replace(further, arrays=stored, record=record)


def _record(cells: Cells, fit: Fit, further: Fit) -> Record:
    loss, total = float(np.nansum((cells.values - fit._modelled()) ** 2)), further.record.total
    reason = StopReason.MAX_ITER
    if loss <= EXACT * total:
        reason = StopReason.EXACT
    elif loss - further.loss <= CHECK.tol * loss and further.stop_reason != StopReason.DEGENERATE:
        reason = StopReason.CONVERGED
    return Record(loss, total, str(reason), CHECK, ((loss, 0, str(reason), True),), 0)


def _given(decomposition: Any, nonneg: bool) -> tuple[Model[Any], list[Array], Array | None]:
    """The model, its factors with any weights in the first, and the core if there is one."""
    tl = optional("tensorly", "from_tensorly", "tensorly")

    def array(own: Any) -> Array:
        return np.array(tl.to_numpy(own)).astype(float, casting="same_kind")

    try:
        first, given, *rest = decomposition
        factors = [array(own) for own in given]
        rank = factors[0].shape[1]
        lead = np.ones(rank) if first is None else array(first)
        ranks = tuple(own.shape[1] for own in factors)
        if ranks != (lead.shape * len(factors) if lead.ndim == 1 else lead.shape) or len(ranks) < 2:
            raise ValueError
        bound = [lead, *(factors[::2] if rest else factors)]
        if rest:
            _, middle, _ = factors
            each = [array(own) @ middle for own in rest[0]]
            longest = max(map(len, each))
            factors[1] = np.stack([np.pad(own, [(0, longest - len(own)), (0, 0)]) for own in each])
    except (TypeError, ValueError, IndexError, AttributeError):
        raise InputError("give a CP, Tucker or PARAFAC2 tensor of TensorLy, on its own") from None
    if not all(np.isfinite(own).all() for own in (lead, *factors)):
        raise InputError("the decomposition holds NaN or infinite values")
    if nonneg and any((own < 0).any() for own in bound):
        raise InputError("nonneg=True, but the decomposition holds negative values")
    constraint = "nonneg" if nonneg else None
    if lead.ndim > 1:
        if not nonneg:
            lead = _without_surplus(lead, factors)
        return polyad.Tucker(lead.shape, core=constraint, constraints=constraint), factors, lead
    factors[0] = factors[0] * lead
    if rest:
        constraints = {0: "nonneg", 2: "nonneg"} if nonneg else None
        return polyad.Parafac2(rank, constraints=constraints), factors, None
    return polyad.Parafac(rank, constraints=constraint), factors, None


def _without_surplus(core: Array, factors: list[Array]) -> Array:
    """Cut a rank that exceeds the product of the others, in the core and in its factor."""
    mode = int(np.argmax(core.shape))
    moved = np.moveaxis(core, mode, 0)
    if len(moved) <= moved[0].size:
        return core
    basis, rest = np.linalg.qr(moved.reshape(len(moved), -1))
    factors[mode] = factors[mode] @ basis
    return np.moveaxis(rest.reshape(-1, *moved.shape[1:]), 0, mode)


def _scales(factor: Array) -> Array:
    """What gives each component unit length, in each sample if it varies, and a positive sum."""
    flat = factor.reshape(-1, factor.shape[-1])
    lengths = np.linalg.norm(flat, axis=0) / np.sqrt(len(factor) if factor.ndim == 3 else 1)
    return np.where(lengths > 0, lengths, 1.0) * np.where(flat.sum(axis=0) < 0, -1, 1)


def _standard_cp(factors: Sequence[Array]) -> dict[str, Array]:
    scales = [_scales(own) for own in factors[1:]]
    scaled = [factors[0] * np.prod(scales, axis=0), *(a / b for a, b in zip(factors[1:], scales))]
    order = np.argsort(-np.linalg.norm(scaled[0], axis=0), kind="stable")
    return {f"loadings_{mode}": own[..., order] for mode, own in enumerate(scaled)}


def _standard_tucker(factors: Sequence[Array], core: Array, nonneg: bool) -> dict[str, Array]:
    arrays = {}
    for mode, own in enumerate(factors):
        basis, mixing = (own, np.eye(own.shape[1])) if nonneg else np.linalg.qr(own)
        scales = _scales(basis)
        arrays[f"loadings_{mode}"] = basis / scales
        core = np.moveaxis(np.tensordot(scales[:, None] * mixing, core, (1, mode)), 0, mode)
    return {**arrays, "core": core}
