"""Which loadings of a PARAFAC or PARALIND solution the data determine."""
