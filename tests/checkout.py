"""The checkout's folders and its command. Measured processes import this, so it stays light."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "inst" / "extdata"
DATA = ROOT.parent / "shared" / "data"
PICNC = str(Path(sys.executable).with_name("picnc"))


def flags(options):
    """Python's keywords as the command's words."""
    words = []
    for name, value in options.items():
        values = value if isinstance(value, tuple) else [value]
        words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return words
