"""Fits and models in the terms of other libraries, which are imported only when needed."""
