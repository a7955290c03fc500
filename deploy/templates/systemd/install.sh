#!/usr/bin/env bash
# Installs and starts @NAME@-@DAEMON@ on this machine. A daemon that is running is left alone.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
program=@PROGRAM@
workdir=@WORKDIR@

fail() {
  echo "install.sh: $1" >&2
  exit 2
}

((EUID == 0)) || fail "run it as root"
[[ -x $program ]] || fail "there is no $program; install Weir first, or pass --program to weir deploy"
id weir &>/dev/null ||
  useradd --system --user-group --home-dir /var/lib/weir --create-home --shell /usr/sbin/nologin weir
[[ -d $workdir ]] || install -d -o weir -g weir -- "$workdir"

install -d /etc/@NAME@
install -m 644 job.yaml /etc/@NAME@/
if [[ -d tls ]]; then
  install -d -m 700 -o weir -g weir /etc/@NAME@/tls
  install -m 600 -o weir -g weir tls/* /etc/@NAME@/tls/
fi
install -m 644 @NAME@-@DAEMON@.service /etc/systemd/system/
systemctl enable @NAME@-@DAEMON@.service
systemctl reset-failed @NAME@-@DAEMON@.service 2>/dev/null || true
systemctl start @START_FLAG@@NAME@-@DAEMON@.service
echo "Its log: journalctl -fu @NAME@-@DAEMON@"
