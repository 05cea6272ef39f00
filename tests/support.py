"""What many tests need: the reference data, R packages and the command line."""

import subprocess

import pytest

from r_bridge.session import package_version
from tests.checkout import DATA, PICNC


def shared(relative):
    """A path in the reference data, which several licences keep out of this repository."""
    path = DATA / relative
    if not path.exists():
        pytest.skip(f"the reference data ../shared/data/{relative} is absent")
    return path


def need_r(*packages):
    for package in packages:
        if package_version(package) is None:
            pytest.skip(f"the R package {package} is not installed")


def picnc(*words, **options):
    return subprocess.run([PICNC, *map(str, words)], capture_output=True, text=True, **options)


def rscript(code, *arguments):
    """What plain Rscript prints for `code`, which finds `arguments` in `args`."""
    words = ["Rscript", "-e", f"args <- commandArgs(TRUE); {code}", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout
