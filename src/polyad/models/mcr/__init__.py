"""Multivariate curve resolution: concentrations of each run, and spectra that the runs share."""
