#!/usr/bin/env bash
# Prints the path of a cached conda environment, after creating it if it does not yet have exactly
# these packages: environment.sh NAME PACKAGE...
set -euo pipefail
cache="${XDG_CACHE_HOME:-$HOME/.cache}/weir/wheels"
folder=$cache/$1
packages=("${@:2}")

if [[ ! -f $folder/complete || $(<"$folder/complete") != "${packages[*]}" ]]; then
  if ! command -v micromamba >/dev/null; then
    echo "The wheels are built with conda-forge's packages, which needs micromamba." \
      "Install it, put it in PATH, and try again." >&2
    exit 1
  fi
  echo "installing $1 from conda-forge into $folder" >&2
  rm -rf "$folder"
  # The override keeps out packages that need a newer glibc than the wheels may. The unpacked
  # packages stay in this cache, because bundle.py copies from them.
  CONDA_OVERRIDE_GLIBC=2.28 CONDA_PKGS_DIRS=$cache/packages micromamba create --yes \
    --prefix "$folder" --override-channels --channel conda-forge "${packages[@]}" >&2
  echo "${packages[*]}" >"$folder/complete"
fi
echo "$folder"
