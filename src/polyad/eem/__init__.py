"""Fluorescence excitation-emission matrices: from instruments' files to Fmax and OpenFluor."""

from polyad.eem.blanks import split_blanks
from polyad.eem.companions import read_absorbance, read_correction, read_dilutions
from polyad.eem.components import fmax
from polyad.eem.corrections import (
    AbsorbanceWarning,
    correct_dilution,
    correct_inner_filter,
    correct_spectra,
    subtract_blank,
)
from polyad.eem.example import write_example
from polyad.eem.metrics import indices, peaks
from polyad.eem.openfluor import match_openfluor, read_openfluor, write_openfluor
from polyad.eem.raman import raman_area, to_raman_units
from polyad.eem.reading import read
from polyad.eem.scatter import interpolate, remove_scatter
from polyad.eem.workflow import correct

__all__ = [
    "AbsorbanceWarning",
    "correct",
    "correct_dilution",
    "correct_inner_filter",
    "correct_spectra",
    "fmax",
    "indices",
    "interpolate",
    "match_openfluor",
    "peaks",
    "raman_area",
    "read",
    "read_absorbance",
    "read_correction",
    "read_dilutions",
    "read_openfluor",
    "remove_scatter",
    "split_blanks",
    "subtract_blank",
    "to_raman_units",
    "write_example",
    "write_openfluor",
]
