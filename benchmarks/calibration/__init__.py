"""Do 95% intervals cover the truth, and are p values uniform where nothing is there?

Each module of this package simulates one area's commands from fixed seeds, and prints a row of the
manual's table for each interval or test. `python -m benchmarks.calibration [MODULE...]` runs them.
"""

import numpy as np

HEADING = "| Command | Interval or test | Simulated design | Data sets | Rate (SE) | Holds |\n"
HEADING += "|---" * 6 + "|"


def _row(command, what, design, rates, holds):
    rates = np.asarray(rates, float)
    rate, error = rates.mean(), rates.std(ddof=1) / np.sqrt(len(rates))
    cells = [f"`{command}`", what, design, str(len(rates)), f"{rate:.4f} ({error:.4f})"]
    print("| " + " | ".join([*cells, "yes" if holds(rate, error) else "NO"]) + " |", flush=True)


def coverage(command, what, design, covered):
    """`covered` says, for each data set, which of its 95% intervals held the truth."""
    _row(command, what, design, [np.mean(c) for c in covered], lambda rate, _: 0.92 <= rate <= 0.98)


def null_p(command, what, design, p):
    """`p` has each data set's p value, or several, under the null. The rate is of p below 0.05."""
    null_rate(command, what, design, [np.mean(np.asarray(each) < 0.05) for each in p], 0.05)


def null_rate(command, what, design, rates, level):
    """Each data set's share of false alarms, which should average no more than `level`."""
    _row(command, what, design, rates, lambda rate, error: rate <= level + 2 * error)


def as_stated(command, what, design, count, stated, realised, within):
    """For a figure that should be the realised one on average."""
    verdict = "yes" if abs(stated - realised) < within else "NO"
    found = f"{stated:.3f} for {realised:.3f} realised"
    print(f"| `{command}` | {what} | {design} | {count} | {found} | {verdict} |", flush=True)
