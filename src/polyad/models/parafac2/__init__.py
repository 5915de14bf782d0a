"""PARAFAC2: each sample has its own profiles, and all have the same cross-product."""
