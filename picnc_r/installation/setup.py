"""The `setup` command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from picnc_r.errors import PicncError
from picnc_r.installation.doctor import R_PACKAGES, Diagnosis, doctor
from r_bridge.session import INSTALL_R


def setup() -> Diagnosis:
    """Install DIAMOND, and the missing R packages from CRAN and Bioconductor, then run doctor.

    Where those cannot be reached, it says so and goes on.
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
