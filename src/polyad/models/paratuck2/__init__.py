"""PARATUCK2: a Tucker2 model whose slabs rescale the rows and columns of one core."""
