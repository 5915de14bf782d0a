"""MAT-files of version 7.3: HDF5, with the modes of each array in reverse."""

from typing import Any

import numpy as np

from polyad.io.matlab import values
from polyad.io.matlab.values import Budget, Numbers, cell_array, char_rows

_LONGEST_TEXT = 2**24


def read_v73(file: Any) -> dict[str, Any]:
    """The variables of an open file. Numeric arrays are read only when they are loaded."""
    return _fields(file, Budget(), 0)


def _fields(group: Any, budget: Budget, depth: int) -> dict[str, Any]:
    import h5py

    budget.spend(len(group), depth)
    own = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    return {name: _value(group[name], budget, depth + 1) for name in own if name[0] != "#"}


def _value(node: Any, budget: Budget, depth: int) -> Any:
    import h5py

    kind = np.bytes_(node.attrs.get("MATLAB_class", b""))
    if "MATLAB_sparse" in node.attrs:
        return values.SPARSE
    if isinstance(node, h5py.Group):
        return _fields(node, budget, depth)
    if node.attrs.get("MATLAB_empty") or not node.size:
        return []
    if "MATLAB_object_decode" in node.attrs or node.external or node.is_virtual:
        return values.OPAQUE
    shape = (*node.shape[::-1], 1, 1)[: max(node.ndim, 2)]
    if h5py.check_ref_dtype(node.dtype):
        budget.spend(node.size, depth)
        items = [_value(node.file[link], budget, depth + 1) for link in node[...].flat]
        return cell_array(items, shape)
    if kind == b"char":
        return char_rows(node[...].T) if node.size <= _LONGEST_TEXT else []
    if node.dtype.kind not in "biuf":
        return values.COMPLEX if node.dtype.names else values.OPAQUE
    return Numbers(shape, lambda: node[...].T)
