"""Arrays with known components, for trying out models and for testing.

``noise`` is always a share p of the sum of squares: its norm is √(p / (1 − p)) times that of the
clean array.
"""

from polyad.simulate.chemistry import collinear_fluorescence, flow_injection, fluorescence
from polyad.simulate.elution import Drifting, chromatograms
from polyad.simulate.random import planted
from polyad.simulate.truth import Planted, congruence

__all__ = [
    "Drifting",
    "Planted",
    "chromatograms",
    "collinear_fluorescence",
    "congruence",
    "flow_injection",
    "fluorescence",
    "planted",
]
