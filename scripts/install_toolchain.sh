#!/usr/bin/env bash
# Installs environment.yml into build/env, unless exactly that is there already.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
build=$root/build
prefix=$build/env
stamp=$prefix/.installed

fail() {
  echo "error: $*" >&2
  exit 1
}

# An environment cannot be moved, so its place is part of what it is.
wanted() {
  echo "$prefix"
  sed -e 's/ *#.*//' -e '/^$/d' "$root/environment.yml"
}

install_without_conda() {
  local venv=$build/installer
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "installing the toolchain needs micromamba, mamba, conda or Python 3.10 or later"
  python3 -m venv --clear "$venv" ||
    fail "Python cannot make a virtual environment; install python3-venv or micromamba"
  "$venv/bin/python" -m pip install --quiet 'py-rattler==0.30.*' 'pyyaml==6.*'
  "$venv/bin/python" "$root/scripts/install_with_rattler.py" \
    "$root/environment.yml" "$prefix"
  rm -rf "$venv"
}

install() {
  local where=(--prefix "$prefix" --file "$root/environment.yml")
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

echo "Installing the toolchain into build/env (about 5 GB)"
# Packages keep their old file times, so Ninja would not see that they changed.
rm -rf "$stamp" "$prefix" "$build"/{CMakeCache.txt,CMakeFiles,build.ninja,.ninja_log}
install

# Makes the hpc package importable, straight from the checkout.
packages=$("$prefix/bin/python" -I -c 'import site; print(site.getsitepackages()[0])')
echo "$root/python" >"$packages/hpc.pth"

# Written last, so that an install that was cut off starts again.
wanted >"$stamp"
