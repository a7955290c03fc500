#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
package=@PACKAGE@
prepare=@PREPARE@

if [[ -n $package ]]; then
  export DEBIAN_FRONTEND=noninteractive
  apt_get=(apt-get -qy -o DPkg::Lock::Timeout=300)
  "${apt_get[@]}" update
  "${apt_get[@]}" install ca-certificates curl
  curl --fail --silent --show-error --location --retry 5 --max-time 600 --output weir.deb --url "$package"
  "${apt_get[@]}" install ./weir.deb
fi
bash -ec "$prepare"
./install.sh
