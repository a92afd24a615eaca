#!/usr/bin/env bash
# Usage: install_environment.sh FILE NAME
# Installs a conda environment file into build/NAME, unless exactly that is there.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
build=$root/build
file=$root/$1
prefix=$build/$2
stamp=$prefix/.installed

fail() {
  echo "error: $*" >&2
  exit 1
}

# An environment cannot be moved, so its place is part of what it is.
wanted() {
  echo "$prefix"
  sed -e 's/ *#.*//' -e '/^$/d' "$file"
}

install_without_conda() {
  local venv=$build/installer
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "installing the toolchain needs micromamba, mamba, conda or Python 3.10 or later"
  python3 -m venv --clear "$venv" ||
    fail "Python cannot make a virtual environment; install python3-venv or micromamba"
  "$venv/bin/python" -m pip install --quiet 'py-rattler==0.30.*' 'pyyaml==6.*'
  "$venv/bin/python" "$root/scripts/install_with_rattler.py" "$file" "$prefix"
  rm -rf "$venv"
}

install() {
  local where=(--prefix "$prefix" --file "$file")
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet "${where[@]}"
  elif command -v mamba >/dev/null; then
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true mamba env create --quiet "${where[@]}"
  elif command -v conda >/dev/null; then
    CONDA_ALWAYS_YES=true conda env create --quiet "${where[@]}"
  else
    install_without_conda
  fi
}

[[ $(uname -sm) == "Linux x86_64" ]] || fail "hpc builds on Linux x86-64 only"
[[ $root != *[[:space:]]* ]] ||
  fail "the toolchain cannot live under a path with spaces; move '$root'"

mkdir -p "$build"
exec 9>"$build/env.lock"
flock 9
if wanted | cmp --silent - "$stamp"; then
  exit 0
fi

echo "Installing $1 into build/$2"
rm -rf "$stamp" "$prefix"
install
# Written last, so that an install that was cut off starts again.
wanted >"$stamp"
