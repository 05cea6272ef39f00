"""Check and complete an installation: the `doctor` and `setup` commands."""

import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import picnc_r
from picnc_r.core.cache import cache_folder
from picnc_r.core.errors import PicncError
from picnc_r.methods.homology.search import diamond_version
from picnc_r.methods.proteins.embedder import INSTALL_TORCH
from picnc_r.results import Diagnosis
from r_bridge import session
from r_bridge.embedded import INSTALL_R
from r_bridge.errors import RBridgeError

# --- The `doctor` command.

# Package: what it does, and whether the fast engine can stand in for it.
R_PACKAGES = {
    "ranger": ("forests", True),
    "mgcv": ("the additive model of validate", False),
    "limma": ("diallel classes", False),
    "qgg": ("REML", True),
    "lme4": ("REML without kinships", True),
    "AGHmatrix": ("kinships and pedigrees", True),
    "randomForest": ("bagging and forests in trials", True),
    "gbm": ("boosting in trials", True),
}


def doctor() -> Diagnosis:
    """Show the versions of Python, DIAMOND, R and the packages, and how to get what is missing.

    Example: picnc_r.doctor()
    Reference: README.md says how to install picnc.
    """
    rows = [("picnc", picnc_r.__version__), ("Python", platform.python_version())]
    rows += [(n, metadata.version(n)) for n in ("numpy", "numba", "rpy2", "rpy2-rinterface")]
    rows.append(("torch", _torch()))
    rows.append(("cache", str(cache_folder(""))))
    try:
        rows.append(("DIAMOND", f"{diamond_version()}: the search of --relatives"))
        passed = True
    except PicncError as error:
        rows.append(("DIAMOND", f"MISSING. {error}"))
        passed = False
    try:
        rows.append(("R", session.require_package("base")))
    except RBridgeError as error:
        rows.append(("R", f"MISSING. {error} Until then, --engine fast does most of the work."))
        return _diagnosis(rows, passed=False)
    for package, (purpose, has_twin) in R_PACKAGES.items():
        try:
            rows.append((package, f"{session.require_package(package)}: {purpose}"))
        except RBridgeError:
            state = f"absent: the fast engine does {purpose}" if has_twin else f"MISSING: {purpose}"
            rows.append((package, f"{state}. `picnc setup` installs it."))
            passed &= has_twin
    return _diagnosis(rows, passed)


def _torch() -> str:
    purpose = "only --device cuda and weights in pytorch_model.bin need it"
    try:
        return f"{metadata.version('torch')}: {purpose}"
    except metadata.PackageNotFoundError:
        return f"absent: {purpose}. {INSTALL_TORCH}"


def _diagnosis(rows: list[tuple[str, str]], passed: bool) -> Diagnosis:
    verdict = "Every command can run." if passed else "Some commands cannot run yet; see above."
    return Diagnosis("\n".join([*(f"{name:<17}{text}" for name, text in rows), verdict]), passed)


# --- The `setup` command.


def setup() -> Diagnosis:
    """Install DIAMOND, and the missing R packages from CRAN and Bioconductor, then run doctor.

    Where those cannot be reached, it says so and goes on.

    Example: picnc_r.setup()
    Reference: README.md says how to install picnc.
    """
    if shutil.which("diamond") is None:
        _install_diamond()
    home = os.environ.get("R_HOME")
    rscript = shutil.which("Rscript", path=home and str(Path(home, "bin")))
    if rscript is None:
        raise PicncError(f"R is not installed. {INSTALL_R}")
    # A process of its own, so that the compiler's output shows as it comes.
    script = Path(__file__).with_name("install_packages.R")
    subprocess.run([rscript, str(script), *R_PACKAGES], check=False, stdout=sys.__stderr__)
    return doctor()


def _install_diamond() -> None:
    """With the system's package manager, where that needs no password. Else doctor says how."""
    commands = []
    if shutil.which("apt-get") and os.geteuid() == 0:
        commands = [["apt-get", "update", "-qq"], ["apt-get", "install", "-y", "diamond-aligner"]]
    elif shutil.which("brew"):
        commands = [["brew", "install", "diamond"]]
    for words in commands:
        subprocess.run(words, check=False, stdout=sys.__stderr__)
