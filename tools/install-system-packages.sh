#!/bin/sh
# Installs what is missing of R, its Debian-packaged libraries, DIAMOND and Python's venv module.
set -eu
python=${1:-python3}
list=$(dirname "$0")/../picnc_r/workflows/checking/debian_packages.txt

"$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' || {
  echo "picnc needs Python 3.11 to 3.14. Name one, as in: make PYTHON=python3.11 demo" >&2
  exit 1
}

missing=""
"$python" -c 'import ensurepip' 2>/dev/null || missing="$(basename "$python")-venv"
command -v diamond >/dev/null || missing="$missing diamond-aligner"
present=""
if command -v Rscript >/dev/null; then
  present=$(Rscript -e 'cat(.packages(all.available = TRUE))')
else
  missing="$missing r-base-core libopenblas0-pthread"
fi

# Debian's libraries serve only Debian's R. For any other, `picnc setup` turns to CRAN.
if command -v apt-get >/dev/null && { [ -z "$present" ] || [ "$(R RHOME)" = /usr/lib/R ]; }; then
  while read -r package debian_names; do
    case " # $present " in *" $package "*) continue ;; esac
    for name in $debian_names; do
      case "$missing " in *" $name "*) continue ;; esac
      dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null | grep -qx installed ||
        missing="$missing $name"
    done
  done <"$list"
fi

[ -n "$missing" ] || exit 0
if ! command -v apt-get >/dev/null; then
  echo "Without apt-get, install the equivalents of these by hand (docs/install.md): $missing" >&2
  exit 1
fi
echo "Installing with apt-get: $missing"
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
