"""Write an EEM as each instrument does, and save it as people do."""

import numpy as np
import pytest
from helpers import DATA

EM, EX = np.arange(290.0, 402.0, 8.0), np.arange(240.0, 311.0, 10.0)


def instrument(name):
    path = DATA.parent / "instruments" / name
    if not path.exists():
        pytest.skip(f"the instrument export {name} is not in ../shared/instruments")
    return path


def landscape(em=EM, ex=EX):
    """A fluorophore that obeys Stokes's rule."""
    band = np.exp(-(((em[:, None] - 360) / 40) ** 2) - ((ex - 270) / 40) ** 2)
    return np.round(1000 * band * (em[:, None] > ex), 2)


def plain(em, ex, x, corner=""):
    return [[corner, *ex], *([a, *row] for a, row in zip(em, x))]


def cary(em, ex, x):
    names = [cell for own in ex for cell in (f"stn 1_ex_{own:.2f}", "")]
    body = [[cell for own in row for cell in (a, own)] + [""] for a, row in zip(em, x)]
    log = [[], ["stn 1_ex_240.00", ""], ["Start (nm)      230.00"], ["[Excitation (nm)] ", 240.0]]
    return [names, ["Wavelength (nm)", "Intensity (a.u.)"] * len(ex), *body, *log * 30]


def cary_z_axis(em, ex, x):
    header = [["Wavelength (nm)", "Intensity (a.u.)", "Z Axis", ""]]
    header += [["", *(f"01_EX_{own:.2f}" for own in ex)], ["", *range(1, len(ex) + 1)]]
    return header + plain(em, ex, x)[1:]


def aqualog(em, ex, x):
    header, *body = plain(em, ex[::-1], x[:, ::-1], "Sample - Blank")
    return [header, ["nm"] + [""] * len(ex), ["Normalized by 1.000"] + [""] * len(ex), *body]


def shimadzu(em, ex, x):
    return [[a, own] for scan in x.T for a, own in zip(em, scan)]


def rf6000(em, ex, x):
    header = [["[Scan]"], ["Data Interval:", "10.0 nm"], ["Data Interval:", "2.0 nm"], []]
    return header + plain(ex, em, x.T, "EX Wavelength/EM Wavelength")


def hitachi(em, ex, x):
    header = [["Sample:", "'1"], ["Model:", "F-7000"], ["Contour interval:", 10.0], []]
    return [*header, ["Data Points"], *plain(em, ex, x)]


def jasco(em, ex, x):
    header = [["TITLE", ""], ["FIRSTX", em[0]], ["LASTX", em[-1]], ["XYDATA", ""]]
    footer = [[], ["##### Extended Information"], ["Data points", len(em)]]
    return [row + [""] * (len(ex) - 1) for row in header] + plain(em, ex, x) + footer


LAYOUTS = {
    "plain": plain,
    "transposed": lambda em, ex, x: plain(ex, em, x.T),
    "descending": lambda em, ex, x: plain(em[::-1], ex, x[::-1]),
    "from R": lambda em, ex, x: plain(em, [f"X{own:g}" for own in ex], x),
    "no corner": lambda em, ex, x: [list(ex), *plain(em, ex, x)[1:]],
    "fluoromax": lambda em, ex, x: plain(em, ex, x, "F1"),
    **{own.__name__: own for own in (cary, cary_z_axis, aqualog, shimadzu, rf6000, hitachi, jasco)},
}


def save(path, rows, separator=",", decimal=".", newline="\n", encoding="utf-8", quoted=False):
    def cell(own):
        text = own if isinstance(own, str) else str(own).replace(".", decimal)
        return f'"{text}"' if text and (quoted or separator in text) else text

    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [separator.join(map(cell, row)) + newline for row in rows]
    path.write_bytes("".join(lines).encode(encoding))
    return path
