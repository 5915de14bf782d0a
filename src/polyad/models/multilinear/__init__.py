"""The numerics of PARALIND. PARAFAC is the case in which every H is the identity."""
