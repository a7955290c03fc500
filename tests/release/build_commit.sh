#!/usr/bin/env bash
# Builds the program and the Python package of one commit, in a cache outside the checkout, and
# prints the folder. The program is then FOLDER/build/bin/weir, and PYTHONPATH=FOLDER/build/python
# imports the package. A commit that is already built costs nothing.
#
#   tests/release/build_commit.sh [COMMIT]   the default is the commit in tests/release/RELEASED
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

name="${1:-$(<tests/release/RELEASED)}"
if ! commit=$(git rev-parse --verify --quiet --end-of-options "$name^{commit}"); then
  echo "build_commit.sh: this checkout has no commit $name; is its history complete?" >&2
  exit 2
fi
readonly folder="${XDG_CACHE_HOME:-$HOME/.cache}/weir/commits/$commit"

mkdir -p "$folder"
exec {lock}>"$folder.lock"
if ! flock --wait 3600 "$lock"; then
  echo "build_commit.sh: another process has been building $name for an hour" >&2
  exit 1
fi

if [[ ! -f $folder/complete ]]; then
  git archive "$commit" | tar -x -C "$folder"
  "$folder/build.sh"
  CCACHE_BASEDIR="$folder" cmake --build "$folder/build" --parallel "$(nproc)" --target _core >&2
  touch "$folder/complete"
fi
echo "$folder"
