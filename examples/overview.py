"""Draw docs/overview.png: a simulated mixture, resolved into its fluorophores and calibrated."""

import sys

from matplotlib import rcParams
from matplotlib.figure import Figure

import polyad
from polyad import plot

study = polyad.simulate.fluorescence(14, 3, noise=2e-3, scatter="none")
fit = polyad.Parafac(3, constraints="nonneg").fit(study.data)
matched = polyad.calibrate(fit, study.concentrations).components
# In the order of the components, each analyte has the colour of its spectra.
calibration = polyad.calibrate(fit, study.concentrations.loc[:, sorted(matched, key=matched.get)])

rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "lines.linewidth": 2})
figure = Figure((11.5, 3), layout="constrained")
mixture, emission, excitation, amounts = figure.subplots(1, 4, width_ratios=[1.2, 1, 1, 1])
plot.landscape(fit, study.data, 1, ax=mixture).set_title("One of 14 mixtures")
plot.loadings(fit, "emission", ax=emission).set_title("Pure emission spectra")
plot.loadings(fit, "excitation", ax=excitation).set_title("Pure excitation spectra")
plot.calibration(calibration, ax=amounts).set_title("Concentrations")
for ax in emission, excitation, amounts:
    ax.get_legend().remove()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "overview.png", dpi=130)
