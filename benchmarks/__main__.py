"""Run every bench_NAME.py, or those named."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import HEADING

if __name__ == "__main__":
    files = sorted(Path(__file__).parent.glob("bench_*.py"))
    print(HEADING)
    for name in sys.argv[1:] or [file.stem.removeprefix("bench_") for file in files]:
        import_module(f"benchmarks.bench_{name}").main()
