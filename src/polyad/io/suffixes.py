"""The kinds of file that are read, as their names show them."""

from pathlib import Path

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")
NUMPY = (".npy", ".npz")
TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".asc")
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
KINDS = {
    **dict.fromkeys(NETCDF, "netCDF"),
    **dict.fromkeys(NUMPY, "a NumPy file"),
    ".mat": "a MATLAB file",
    **dict.fromkeys(TEXT, "a table"),
    **dict.fromkeys(WORKBOOKS, "an Excel workbook"),
}


def is_zarr(folder: Path) -> bool:
    """Whether a folder is a Zarr store."""
    marks = ("zarr.json", ".zgroup", ".zarray")
    return folder.is_dir() and any((folder / name).is_file() for name in marks)
