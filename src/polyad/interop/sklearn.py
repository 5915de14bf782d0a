"""A model as a step of a scikit-learn pipeline."""

from dataclasses import fields, replace
from typing import Any, Self

import numpy as np

from polyad.diagnostics.cross_validation import FOLDS, deal_cells
from polyad.diagnostics.refitting import reweighted
from polyad.errors import InputError
from polyad.io.entry import optional
from polyad.linalg import Array
from polyad.models import Model, model_from_dict
from polyad.models.options import Options

try:
    from sklearn.base import BaseEstimator, TransformerMixin
except ImportError:  # The name must still be importable; making one says what to install.
    BaseEstimator, TransformerMixin = type("BaseEstimator", (), {}), type("Mixin", (), {})


class Transformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turn samples of two or more modes into their scores.

    The loadings and the preprocessing are learnt in ``fit`` alone, and every sample is then
    projected on its own, so nothing leaks from a test fold.

    Parameters
    ----------
    model
        A model, or the name of one. PARAFAC by default.
    rank
        The number of components, in place of the model's own. For Tucker, its ranks.
    starts, seed, tol, max_iter
        As for ``Model.fit``.

    Attributes
    ----------
    fit_ : polyad.Fit
        The fit of the training samples.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((10, 8, 6), rank=2).data
    >>> polyad.Transformer(rank=2).fit(data[:7]).transform(data[7:]).shape
    (3, 2)
    """

    def __init__(
        self,
        model: Model[Any] | str | None = None,
        rank: Any = None,
        *,
        starts: int = Options.starts,
        seed: int = Options.seed,
        tol: float = Options.tol,
        max_iter: int = Options.max_iter,
    ) -> None:
        optional("sklearn.base", "Transformer", "'polyad[sklearn]'")
        self.model, self.rank = model, rank
        self.starts, self.seed, self.tol, self.max_iter = starts, seed, tol, max_iter

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to samples that lie along the first axis. ``y`` is not used."""
        model = self._model()
        if model.cells(X[:1]).labels.position(model.sample_mode):
            raise InputError("scikit-learn splits the first axis, so the samples must lie along it")
        options = {name: getattr(self, name) for name in ("starts", "seed", "tol", "max_iter")}
        self.fit_ = model.fit(X, progress=False, **options)
        return self

    def transform(self, X: Any) -> Array:
        """The (sample, component) scores. NaN marks a sample with too few observed cells."""
        return np.array(self._fitted().project(X).scores)

    def score(self, X: Any, y: Any = None) -> float:
        """The share of Σ x² in a fifth of the cells that a sample's other cells predict.

        Unlike the share explained, it does not simply rise with the rank.
        """
        fit = self._fitted()
        cells = fit.new_cells(X)
        held = deal_cells(cells, FOLDS, self.seed) == 0
        predicted = fit._project(reweighted(cells, ~held))._modelled()
        values = cells.values[held]
        return float(1 - np.sum((values - np.nan_to_num(predicted[held])) ** 2) / np.sum(values**2))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """``component_0``, ``component_1`` and so on."""
        count = self._fitted().scores.shape[1]
        return np.array([f"component_{number}" for number in range(count)], dtype=object)

    def _fitted(self) -> Any:
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(self)
        return self.fit_

    def _model(self) -> Model[Any]:
        model = "parafac" if self.model is None else self.model
        if isinstance(model, str) and self.rank is not None:
            setting = "ranks" if "tuck" in model.lower() else "rank"
            return model_from_dict({"type": model, setting: self.rank})
        if not isinstance(model, Model):
            raise InputError("give a rank, or a model such as polyad.Parafac(3)")
        if self.rank is None:
            return model
        for setting in {"rank", "ranks"} & {field.name for field in fields(model)}:
            return replace(model, **{setting: self.rank})
        raise InputError(f"a {type(model).__name__} model has no rank to set; search over model=")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags
