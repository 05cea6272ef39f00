#!/bin/sh
# Installs what is missing of R, its Debian-packaged libraries, DIAMOND and Python's venv module.
set -eu
python=${1:-python3}
missing=""

has_r_package() {
  command -v Rscript >/dev/null &&
    Rscript -e 'quit(status = !nzchar(system.file(package = commandArgs(TRUE))))' "$1"
}

command -v Rscript >/dev/null || missing="r-base-core r-base-dev libopenblas0-pthread"
command -v diamond >/dev/null || missing="$missing diamond-aligner"
for pair in ranger:r-cran-ranger mgcv:r-cran-mgcv limma:r-bioc-limma gbm:r-cran-gbm \
  lme4:r-cran-lme4 randomForest:r-cran-randomforest \
  testthat:r-cran-testthat jsonlite:r-cran-jsonlite; do
  has_r_package "${pair%:*}" || missing="$missing ${pair#*:}"
done
"$python" -c 'import ensurepip, pathlib, sysconfig
assert pathlib.Path(sysconfig.get_path("include"), "Python.h").exists()' 2>/dev/null ||
  missing="$missing python3-venv python3-dev"

if [ -n "$missing" ]; then
  if ! command -v apt-get >/dev/null; then
    echo "Without apt-get, install the equivalents of these by hand: $missing" >&2
    exit 1
  fi
  echo "Installing with apt-get: $missing"
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq
  # shellcheck disable=SC2086
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
  echo "picnc needs Python 3.11 or later. Name one, as in: make PYTHON=python3.11 demo" >&2
  exit 1
}
