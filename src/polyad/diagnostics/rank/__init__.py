"""How many components the data support."""

from polyad.diagnostics.rank.run import RankChoice, choose_rank

__all__ = ["RankChoice", "choose_rank"]
