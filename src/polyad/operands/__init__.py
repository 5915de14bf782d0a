"""The only code that touches the whole array."""

from polyad.operands.base import Operand
from polyad.operands.compressed import Compressed, compress
from polyad.operands.dense import Dense
from polyad.operands.weighted import Weighted

__all__ = ["Compressed", "Dense", "Operand", "Weighted", "compress"]
