#!/usr/bin/env bash
# Makes a .deb of a finished build, and prints its path: package.sh BUILD_FOLDER OUTPUT_FOLDER
#
# The package has no maintainer scripts, so an upgrade does not restart any daemon.
set -euo pipefail
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/debian/weir
cmake --install "$1" --prefix "$root/usr" --strip >/dev/null

# The package depends only on the libraries of the program itself. Those of the plug-ins are
# optional, because a plug-in is loaded only for a GPU or an MPI job.
echo "Source: weir" >"$stage/debian/control"
depends=$(cd "$stage" && dpkg-shlibdeps -O --warnings=0 debian/weir/usr/bin/weir)
version=$("$root/usr/bin/weir" --version)
version=${version#weir }
architecture=$(dpkg --print-architecture)

mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<CONTROL
Package: weir
Version: $version
Architecture: $architecture
Maintainer: The Weir project
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${depends#shlibs:Depends=}
Suggests: bash-completion, dataset-fashion-mnist, openmpi-bin, rclone
Section: science
Priority: optional
Description: parameter-server training over an ordinary network
 Weir trains one neural network on several machines. It sends a weight's change
 only once that is large enough, and goes on when a machine is lost.
CONTROL
mkdir -p "$2"
package=$2/weir_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
