"""Functions that take a fit and say what can be concluded from it."""
