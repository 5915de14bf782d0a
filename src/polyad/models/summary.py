"""How a fit is printed."""

from html import escape
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from polyad.adjust import summary
from polyad.engine import StopReason
from polyad.labels import counted

if TYPE_CHECKING:
    from polyad.models.fit import Fit


def common_facts(fit: "Fit") -> dict[str, str]:
    """The lines of the summary, by their headings."""
    record = fit.record
    steps, tol = record.starts[record.winner][1], record.options.tol
    reasons: dict[str, str] = {
        StopReason.CONVERGED: f"converged: the relative change fell below {tol:g}",
        StopReason.EXACT: "exact: the model reproduces the data",
        StopReason.DEGENERATE: "degenerate: components grow and cancel, so there is no optimum",
        StopReason.COLLAPSED: "collapsed: the transformations merged most values",
        StopReason.MAX_ITER: "max_iter: not converged at the limit on steps",
        StopReason.INTERRUPTED: "interrupted: not converged",
    }
    shape = " × ".join(f"{size} {mode}" for mode, size in zip(fit.modes, fit.labels.shape))
    agreed = sum(row[3] for row in record.starts)
    missing = 1 - fit._counts[0].sum() / np.prod(fit.labels.shape, dtype=float)
    shape += ", weighted" if "weights" in fit.arrays else ""
    bound = zip(fit.modes, fit.model.constraints_by_mode(fit.labels))
    described = {
        "Data": shape + (f", {100 * missing:.3g}% missing" if missing else ""),
        "Preprocess": ", then ".join(
            step.phrase(fit.labels, fit._sample) for step in fit.model.preprocess
        ),
        **summary.facts(fit._adjustments),
        **fit._own_facts(),
        "Constraints": ", ".join(
            f"{mode} {' + '.join(c.name for c in own)}" for mode, own in bound if own
        ),
    }
    return {
        **{name: text for name, text in described.items() if text},
        "Explained": f"{fit.explained:.4%} (loss {fit.loss:.7g})",
        "Stopped": f"{reasons[fit.stop_reason]} ({counted(steps, 'step')})",
        "Starts": f"{agreed} of {len(record.starts)} agreed on this solution",
    }


def as_text(fit: "Fit") -> str:
    """The summary for a terminal."""
    facts = [f"  {name + ':':13}{value}" for name, value in fit._facts().items()]
    notes = [
        fill(note, 96, initial_indent="  - ", subsequent_indent="    ") for note in fit.notes()
    ]
    return "\n".join([fit._title(), *facts, *notes])


def as_html(fit: "Fit") -> str:
    """The summary for a notebook."""
    rows = [*fit._facts().items(), *(("Note", note) for note in fit.notes())]
    left = 'style="text-align:left"'
    body = "".join(
        f"<tr><th {left}>{escape(a)}</th><td {left}>{escape(b)}</td></tr>" for a, b in rows
    )
    ignore_math = 'class="tex2jax_ignore mathjax_ignore"'
    return f"<table {ignore_math}><caption>{escape(fit._title())}</caption>{body}</table>"
