"""Values as bytes and back, exactly and without pickle: a JSON outline, then its arrays."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from math import prod
from typing import Any

import numpy as np

from polyad.linalg import Array

CONTAINERS = {"tuple": tuple, "list": list}
LENGTH_BYTES = 8


def pack(value: Any, held: Iterable[type] = ()) -> bytes:
    """Objects of the ``held`` classes are left out, because the reader has its own."""
    packer = _Packer(tuple(held))
    outline = json.dumps(packer.outline(value)).encode()
    return b"".join([len(outline).to_bytes(LENGTH_BYTES), outline, *packer.arrays])


def unpack(packed: bytes, kinds: Iterable[type], held: Mapping[type, Any]) -> Any:
    """The value again. Only objects of ``kinds`` and of their subclasses can be made."""
    end = LENGTH_BYTES + int.from_bytes(packed[:LENGTH_BYTES])
    named = {_name(kind): kind for kind in _with_subclasses(kinds)}
    unpacker = _Unpacker(packed, end, named, {_name(kind): own for kind, own in held.items()})
    return unpacker.value(json.loads(packed[LENGTH_BYTES:end]))


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _with_subclasses(kinds: Iterable[type]) -> Iterator[type]:
    for kind in kinds:
        yield kind
        yield from _with_subclasses(kind.__subclasses__())


class _Packer:
    def __init__(self, held: tuple[type, ...]) -> None:
        self.held, self.arrays, self.seen = held, list[bytes](), dict[int, int]()
        self.met: list[Any] = []

    def outline(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if id(value) in self.seen:
            return ["again", self.seen[id(value)]]
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return ["objects", value.shape, *map(self.outline, value.flat)]
            return self._array(value)
        if isinstance(value, np.generic):
            return ["scalar", self._array(np.asarray(value))]
        if kind in CONTAINERS.values():
            return [kind.__name__, *map(self.outline, value)]
        if isinstance(value, deque):
            return ["deque", value.maxlen, *map(self.outline, value)]
        if isinstance(value, Mapping):
            return ["dict", *map(self.outline, value.items())]
        if isinstance(value, Enum | tuple):
            arguments = [value.value] if isinstance(value, Enum) else value
            return ["simple", _name(kind), *map(self.outline, arguments)]
        return self._object(value)

    def _meet(self, value: Any) -> None:
        """What is one object stays one. Holding it keeps its id from being used again."""
        self.seen[id(value)] = len(self.met)
        self.met.append(value)

    def _array(self, array: Array) -> list[Any]:
        self._meet(array)
        # The order in memory decides how BLAS rounds.
        order = list(range(array.ndim))
        if not array.flags.c_contiguous:
            order.sort(key=lambda axis: -abs(array.strides[axis]))
        laid = array.transpose(order)
        self.arrays.append(laid.tobytes())
        return ["array", array.dtype.str, laid.shape, order]

    def _object(self, value: Any) -> list[Any]:
        for kind in self.held:
            if isinstance(value, kind):
                return ["held", _name(kind)]
        if is_dataclass(value):
            given = {own.name: getattr(value, own.name) for own in fields(value) if own.init}
            return ["dataclass", _name(type(value)), self.outline(given)]
        self._meet(value)
        return ["object", _name(type(value)), self.outline(vars(value))]


class _Unpacker:
    def __init__(self, packed: bytes, at: int, kinds: dict[str, Any], held: dict[str, Any]) -> None:
        self.packed, self.at, self.kinds, self.held = packed, at, kinds, held
        self.seen: list[Any] = []

    def value(self, outline: Any) -> Any:
        match outline:
            case ["array", dtype, shape, order]:
                flat = np.frombuffer(self.packed, dtype, prod(shape), self.at)
                self.at += flat.nbytes
                self.seen.append(flat.reshape(shape).transpose(np.argsort(order)).copy("K"))
                return self.seen[-1]
            case ["scalar", array]:
                return self.value(array)[()]
            case ["objects", shape, *items]:
                return np.fromiter(map(self.value, items), object).reshape(shape)
            case ["deque", most, *items]:
                return deque(map(self.value, items), most)
            case ["dict", *items]:
                return dict(map(self.value, items))
            case ["simple", name, *items]:
                return self.kinds[name](*map(self.value, items))
            case ["dataclass", name, given]:
                return self.kinds[name](**self.value(given))
            case ["held", name]:
                return self.held[name]
            case ["again", number]:
                return self.seen[number]
            case ["object", name, attributes]:
                self.seen.append(made := object.__new__(self.kinds[name]))
                vars(made).update(self.value(attributes))
                return made
            case [container, *items]:
                return CONTAINERS[container](map(self.value, items))
        return outline
