#!/bin/sh
# Builds and checks the R package, which runs its examples and testthat. A warning fails.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# R CMD build copies its whole folder before it reads .Rbuildignore, and .venv is large.
mkdir -p picnc/tests
cp -R "$root/DESCRIPTION" "$root/NAMESPACE" "$root/R" "$root/man" "$root/inst" picnc
cp -R "$root/tests/testthat.R" "$root/tests/testthat" picnc/tests
R CMD build picnc
export PATH="$root/.venv/bin:$PATH" PICNC_CACHE="$work/cache" _R_CHECK_FORCE_SUGGESTS_=false
export R_NSIZE=3M R_VSIZE=128M R_ENABLE_JIT=0  # as for our embedded R: short runs are quicker so
status=0
R CMD check --no-manual picnc_*.tar.gz || status=$?
tail -n 25 picnc.Rcheck/tests/testthat.Rout* || true
[ "$status" = 0 ] && ! grep -E '^Status:.*(ERROR|WARNING)' picnc.Rcheck/00check.log
