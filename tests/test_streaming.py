"""Dask arrays give the results of the same cells in memory, without being loaded."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import polyad
from polyad import InputError, Parafac, chunks
from polyad.cells import Cells
from polyad.cli import app, placing
from polyad.diagnostics.residual_parts import residual_sums, sample_slabs
from polyad.large import cells_in_place
from polyad.simulate import planted

SHAPE = {"sample": 12, "row": 20, "column": 16}


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


class Source:
    """An array that counts the cells read from it."""

    def __init__(self, values):
        self.values, self.read = np.asarray(values), 0
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, where):
        self.read += self.values[where].size
        return self.values[where].copy()

    def lazy(self, lengths):
        return da.from_array(self, lengths, name=False, meta=np.empty((0,) * self.ndim, self.dtype))

    @property
    def passes(self):
        return self.read / self.values.size


def cube(gaps=None):
    rng = np.random.default_rng(0)
    loadings = [np.maximum(rng.standard_normal((3, size)), 0) for size in SHAPE.values()]
    values = np.einsum("ri,rj,rk->ijk", *loadings) + 0.05 * rng.standard_normal((12, 20, 16))
    data = xr.DataArray(values, dims=list(SHAPE)).where(
        rng.random(values.shape) >= 0.2 * (gaps == "random")
    )
    if gaps == "shared":
        data.values[:, np.eye(20, 16, dtype=bool)] = np.nan
    if gaps:
        data[3] = np.nan
        data[:, 15:] = np.nan
    return data.assign_coords(sample=list("abcdefghijkl"))


def chunked(data):
    return data.chunk(sample=7, row=15)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.integers(3, 4),
    st.sampled_from(["none", "shared", "own"]),
    st.booleans(),
)
def test_contractions_follow_their_definitions_in_any_chunks(seed, modes, gaps, weighted):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(3, 6, modes).tolist())
    values = rng.standard_normal(shape)
    if gaps != "none":
        hidden = rng.random(shape if gaps == "own" else (1, *shape[1:])) < 0.2
        values = np.where(hidden, np.nan, values)
    weights = rng.random([n if rng.random() < 0.5 else 1 for n in shape]) if weighted else None
    lengths = [int(rng.integers(n // 2, n + 1)) for n in shape]
    operand = cells_in_place(da.from_array(values, lengths), weights).operand()
    kept = np.ix_(*(counts > 0 for counts in Cells.of(values).counts))
    w, x = (
        (~np.isnan(values) * (1 if weights is None else weights))[kept],
        np.nan_to_num(values)[kept],
    )
    factors = [rng.standard_normal((2, 3, n)) for n in x.shape]
    every, mode = list(range(modes)), int(rng.integers(modes))

    def named(component, skip=None):
        return [a for m, f in enumerate(factors) if m != skip for a in (f, [8, component, m])]

    assert operand.total == pytest.approx((w * x * x).sum())
    target = np.einsum(w * x, every, *named(9, mode), [8, 9, mode])
    np.testing.assert_allclose(operand.contract(factors, mode), target, atol=1e-10)
    gram = np.einsum(w * 1.0, every, *named(9, mode), *named(10, mode), [8, mode, 9, 10])
    found = polyad.linalg.per_level(operand.gram(factors, mode))
    np.testing.assert_allclose(np.broadcast_to(found, gram.shape), gram, atol=1e-10)
    error = x - np.einsum(*named(9), [8, *every])
    np.testing.assert_allclose(operand.residual(factors), (w * error**2).reshape(2, -1).sum(1))
    matrix = factors[mode][0]
    reduced = np.moveaxis(np.tensordot(matrix, w * x, (1, mode)), 0, mode)
    matrices = [matrix if m == mode else None for m in every]
    np.testing.assert_allclose(operand.scaled.reduced(matrices), reduced, atol=1e-10)
    others = [m for m in every if m != mode]
    crossed = np.tensordot(w * x, reduced, (others, others))
    np.testing.assert_allclose(operand.scaled.cross(reduced, mode), crossed, atol=1e-10)
    model = np.moveaxis(np.tensordot(matrix, reduced, (0, mode)), 0, mode)
    assert operand.misfit(reduced, matrix, mode) == pytest.approx((w * (x - model) ** 2).sum())


H = polyad.groups([1, 2])
STEPS = [polyad.Center(), polyad.Scale(within="row")]
MODELS = {
    "plain": (Parafac(3), None),
    "nonneg": (Parafac(3, constraints="nonneg"), None),
    "paralind": (polyad.Paralind({"sample": H}), None),
    "preprocessed": (Parafac(3, preprocess=STEPS), "random"),
    "tucker": (polyad.Tucker({"sample": 3, "row": 3, "column": 3}, preprocess=STEPS), "shared"),
    "tucker2": (polyad.Tucker({"row": 3, "column": 3}), None),
    "shared gaps": (Parafac(3), "shared"),
    "gauss-newton with gaps": (Parafac(3, algorithm="gauss-newton"), "random"),
}


@pytest.mark.parametrize(("model", "gaps"), MODELS.values(), ids=MODELS)
def test_the_loss_is_that_of_the_fit_in_memory(model, gaps):
    data = cube(gaps)
    fit, expected = model.fit(chunked(data), progress=False), model.fit(data)
    assert fit.loss == pytest.approx(expected.loss, rel=1e-6)
    assert fit.loss == pytest.approx(float((fit.residuals(data, "model") ** 2).sum()), rel=1e-9)
    assert fit.notes() == expected.notes()


def test_parafac2_streams_a_list_of_slabs_that_differ_in_length():
    runs = polyad.simulate.chromatograms(5, 30, 12, peaks=2, synchronized=True).data.values
    slabs = [run[: 30 - place % 3] for place, run in enumerate(runs)]
    lazy, model = [da.from_array(slab, (20, -1)) for slab in slabs], polyad.Parafac2(2)
    fit, expected = model.fit(lazy, progress=False), model.fit(slabs)
    assert fit.loss == pytest.approx(expected.loss, rel=1e-6)
    assert (residuals := fit.residuals(lazy)).chunks
    assert float((residuals**2).sum()) == pytest.approx(fit.loss)
    xr.testing.assert_allclose(fit.project(lazy).scores, fit.project(slabs).scores)


def test_single_precision_is_fitted_in_few_passes_and_little_memory():
    source = Source(planted((160, 80, 80), 3, noise=0.1).data.values.astype("f4"))
    tracemalloc.start()
    fit = Parafac(3).fit(source.lazy((8, -1, -1)), progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.passes <= 12
    assert peak < source.values.nbytes / 2
    assert fit.loss == pytest.approx(Parafac(3).fit(source.values).loss, rel=1e-8)


def test_large_chunks_are_split_and_masked_cells_are_missing(monkeypatch):
    monkeypatch.setattr(chunks, "LARGEST_CHUNK", 1500)
    whole = np.ma.masked_greater((1000 * cube().values).astype("i2"), 100)
    cells = cells_in_place(da.from_array(whole, -1, asarray=False))
    assert np.prod(cells.values.chunksize) <= 1500
    np.testing.assert_array_equal(cells.values.compute(), whole.astype(float).filled(np.nan))


@pytest.mark.parametrize("step", [polyad.Log(shift=1), polyad.LogRatio()], ids=str)
def test_preprocessing_streams(step):
    data = 10 + cube("random")
    model = Parafac(1, preprocess=step)
    fit, expected = model.fit(chunked(data), tol=1e-12, progress=False), model.fit(data, tol=1e-12)
    xr.testing.assert_allclose(fit.reconstruct().compute(), expected.reconstruct(), atol=1e-4)


@pytest.fixture(scope="module")
def fitted():
    data, weights = cube("random"), np.linspace(0.5, 2, 16)[None, None]
    return data, Parafac(3, preprocess=STEPS).fit(chunked(data), weights=weights, progress=False)


@pytest.mark.parametrize("space", ["data", "model"])
def test_the_model_and_residuals_are_lazy(fitted, space, tmp_path):
    data, fit = fitted
    fit.save(tmp_path / "fit.nc")
    source = Source(data)
    residuals = fit.residuals(data.copy(data=source.lazy((5, 8, 16))), space)
    model = polyad.load(tmp_path / "fit.nc").reconstruct(space)
    assert model.chunks and residuals.chunks and not source.read
    xr.testing.assert_allclose(residuals.compute(), fit.residuals(data, space))
    if space == "data":
        xr.testing.assert_allclose((data - model).compute(), residuals.compute())


def test_diagnostics_agree_with_those_in_memory(fitted):
    data, fit = fitted
    lazy = chunked(data)
    assert polyad.core_consistency(fit, lazy) == pytest.approx(polyad.core_consistency(fit, data))
    tables = [polyad.outliers(fit, own).table["residual"] for own in (lazy, data)]
    np.testing.assert_allclose(*tables)
    squares = fit.weights * fit.residuals(data, "model") ** 2
    for mode, sums in residual_sums(fit, lazy).items():
        np.testing.assert_allclose(sums, squares.sum([m for m in SHAPE if m != mode]))


def test_one_sample_needs_only_its_own_chunks(fitted):
    data, fit = fitted
    source = Source(data)
    slab, model = sample_slabs(fit, data.copy(data=source.lazy((2, -1, -1))), 5)
    assert source.passes <= 2 / 12
    xr.testing.assert_allclose(slab, data[5])
    xr.testing.assert_allclose(model, fit.reconstruct()[5].compute())


@pytest.mark.parametrize("lengths", [{"sample": 3}, {"row": 7}])
def test_projection_goes_by_groups_of_samples(fitted, lengths, monkeypatch):
    monkeypatch.setattr("polyad.models.in_parts.LARGEST_CHUNK", 5 * 20 * 16)
    data, fit = fitted
    data = data.transpose("row", "sample", "column").copy()
    data[:, 3:6] = np.nan
    weights = np.random.default_rng(0).random(data.shape)
    found, expected = (fit.project(own, weights=weights) for own in (data.chunk(lengths), data))
    xr.testing.assert_allclose(found.scores, expected.scores)
    xr.testing.assert_allclose(found.sample_loss, expected.sample_loss)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (polyad.Mcr(2), "Mcr"),
        (Parafac(2, offsets=[(0,)]), "offsets"),
        (Parafac(2, algorithm="dtld"), "dtld"),
        (Parafac(2, preprocess="difference"), "Difference"),
    ],
)
def test_what_cannot_stream_says_so_before_reading(model, cause):
    source = Source(cube())
    with pytest.raises(InputError, match=f"{cause}.* cannot stream"):
        model.fit(source.lazy(8))
    assert not source.read


def test_a_large_array_is_never_loaded_silently():
    source = Source(np.broadcast_to(1.0, (300, 300, 300)))
    with pytest.raises(InputError, match="chunk by chunk"):
        polyad.split_half(polyad.Mcr(2), source.lazy(100))
    assert not source.read


def test_infinite_cells_are_named():
    data = cube()
    data[8, 16, 2] = np.inf
    with pytest.raises(InputError, match="1, the first at sample 'i', row 16, column 2"):
        Parafac(2).fit(chunked(data))


@pytest.mark.parametrize(
    ("name", "option"), [("data.nc", []), ("data.zarr", []), ("data.nc", ["--no-stream"])]
)
@pytest.mark.usefixtures("no_pages")
def test_the_command_line_streams_large_chunked_files(name, option, tmp_path, monkeypatch):
    monkeypatch.setattr(placing, "ALWAYS_AVAILABLE", 1000)
    data, path = cube().drop_vars("sample").rename("X"), tmp_path / name
    if name == "data.nc":
        data.to_netcdf(path, engine="h5netcdf", encoding={"X": {"chunksizes": (4, 20, 16)}})
    else:
        data.chunk(sample=4).to_zarr(path, consolidated=False)
    result = CliRunner().invoke(app, ["fit", str(path), "-r", "3", "-o", str(tmp_path), *option])
    assert result.exit_code == 0, result.output
    fit = polyad.load(tmp_path / "fit.nc")
    assert bool(fit.reconstruct().chunks) == (not option)
    assert fit.loss == pytest.approx(Parafac(3).fit(data).loss, rel=1e-6)
