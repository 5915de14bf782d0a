"""MAT-files up to version 7.

One wrong byte in an element's type makes SciPy's ``loadmat`` (1.17) end the interpreter with a
segmentation fault. So the elements are parsed here, as MathWorks' "MAT-File Format" describes them.
"""

import struct
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from polyad.errors import InputError
from polyad.io.matlab import values
from polyad.io.matlab.values import MOST_BYTES, Budget, Numbers, cell_array, char_rows
from polyad.linalg import Array
from polyad.memory import require_memory

Element = tuple[int, memoryview]
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8"}
_TYPES |= {13: "u8", 17: "u2", 18: "u4"}
_MATRIX, _COMPRESSED, _UTF8 = 14, 15, 16
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_COMPLEX = 0x800


def read_v4(file: Path) -> dict[str, Any]:
    """The variables of a version 4 file, which has no compression and no nesting."""
    from scipy.io import loadmat

    def converted(own: Any) -> Any:
        if not isinstance(own, np.ndarray):
            return values.SPARSE
        if own.dtype.kind == "U":
            return [row.rstrip() for row in own.tolist()]
        return values.COMPLEX if own.dtype.kind == "c" else Numbers(own.shape, lambda: own)

    _require_size(file.stat().st_size)
    return {name: converted(own) for name, own in loadmat(file, appendmat=False).items()}


def read_v5(file: Path) -> dict[str, Any]:
    """The variables of a file of version 5, 6 or 7."""
    _require_size(file.stat().st_size)
    content = memoryview(file.read_bytes())
    parser = _Parser("<" if bytes(content[126:128]) == b"IM" else ">")
    stored = list(parser.elements(content[128:]))
    sizes = [parser.inflated_size(element) for element in stored]
    _require_size(sum(sizes))
    variables = {}
    for (kind, body), size in zip(stored, sizes):
        if kind == _COMPRESSED:
            stream = zlib.decompressobj()
            inflated = stream.decompress(body, size + 8)
            if len(inflated) > size or not stream.eof:
                raise ValueError("a compressed variable is damaged")
            kind, body = next(parser.elements(memoryview(inflated)))
        name, value = parser.matrix((kind, body), 0)
        # MATLAB keeps the state of its objects in a variable without a name.
        if name:
            variables[name] = value
    return variables


def _require_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"the file is too large: it holds {size / 2**30:,.1f} GiB, and the limit is "
            f"{MOST_BYTES // 2**30} GiB"
        )
    require_memory(size, "the file", "save a part of it in a file of its own")


class _Parser:
    def __init__(self, order: str) -> None:
        self.order, self.budget = order, Budget()

    def elements(self, content: memoryview) -> Iterator[Element]:
        at = 0
        while at + 8 <= len(content):
            kind, size = struct.unpack_from(f"{self.order}II", content, at)
            if kind >> 16:  # Up to four bytes share the eight of their tag.
                kind, size, start, at = kind & 0xFFFF, min(kind >> 16, 4), at + 4, at + 8
            else:
                start, at = at + 8, at + 8 + size + (0 if kind == _COMPRESSED else -size % 8)
            if start + size > len(content) or not kind:
                raise ValueError("it is cut short or damaged")
            yield kind, content[start : start + size]

    def inflated_size(self, element: Element) -> int:
        kind, body = element
        self.budget.spend(1, 0)
        if kind != _COMPRESSED:
            return len(body)
        tag = zlib.decompressobj().decompress(body[:4096], 8)
        return 8 + struct.unpack(f"{self.order}II", tag)[1]

    def numbers(self, element: Element) -> Array:
        kind, body = element
        if kind == _UTF8:
            return np.frombuffer(str(body, "utf-8", "replace").encode("utf-16-le"), "<u2")
        if kind not in _TYPES:
            raise ValueError(f"an element has the unknown type {kind}")
        return np.frombuffer(body, self.order + _TYPES[kind])

    def matrix(self, element: Element, depth: int) -> tuple[str, Any]:
        """The name and the value of an array of any class."""
        if element[0] != _MATRIX:
            raise ValueError("it is damaged where an array should start")
        if not element[1]:
            return "", []
        parts = self.elements(element[1])
        flags = int(self.numbers(next(parts))[0])
        kind = flags & 0xFF
        if kind == _OPAQUE:
            return _text(next(parts)[1]), values.OPAQUE
        shape = tuple(self.numbers(next(parts))[:65].tolist())
        name = _text(next(parts)[1])
        if len(shape) < 2 or min(shape) < 0:
            raise ValueError(f"an array has the impossible shape {shape}")
        if kind in (_SPARSE, _FUNCTION) or flags & _COMPLEX:
            return name, {_SPARSE: values.SPARSE, _FUNCTION: values.OPAQUE}.get(
                kind, values.COMPLEX
            )
        if kind in (_CELL, _STRUCT, _OBJECT):
            return name, self.container(kind, shape, parts, depth + 1)
        cells = self.numbers(next(parts))
        if kind == _CHAR and not cells.size:
            return name, []
        cells = cells.reshape(shape, order="F")
        return name, char_rows(cells) if kind == _CHAR else Numbers(shape, lambda: cells)

    def container(
        self, kind: int, shape: tuple[int, ...], parts: Iterator[Element], depth: int
    ) -> Any:
        count = prod(shape)
        if kind == _CELL:
            self.budget.spend(count, depth)
            return cell_array([self.matrix(next(parts), depth)[1] for _ in range(count)], shape)
        if kind == _OBJECT:
            next(parts)  # The name of its class.
        width, names = max(int(self.numbers(next(parts))[0]), 1), next(parts)[1]
        self.budget.spend(max(count, 1) * (1 + len(names) // width), depth)
        fields = [_text(names[at : at + width]) for at in range(0, len(names), width)]
        items = [{f: self.matrix(next(parts), depth)[1] for f in fields} for _ in range(count)]
        return items[0] if count == 1 else cell_array(items, shape)


def _text(stored: memoryview) -> str:
    return str(stored[:256], "utf-8", "replace").partition("\0")[0]
