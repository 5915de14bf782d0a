"""The only code that touches the whole array."""

from polyad.operands.base import Operand
from polyad.operands.compressed import WHOLE, Compressed, compress
from polyad.operands.dense import Dense
from polyad.operands.weighted import Weighted

Data = Dense | Weighted
"""An operand that is the data themselves, not a stand-in for them."""

__all__ = ["WHOLE", "Compressed", "Data", "Dense", "Operand", "Weighted", "compress"]
