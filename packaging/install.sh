#!/bin/sh
# Installs or upgrades coracle as a systemd service, and starts it. Running pods are left alone.
#
#   sudo packaging/install.sh [--server | --agent] [BINARY]
#
# The role is the one that is installed, or else --server. An agent reads `server` and `token-file` from
# /etc/coracle/config.yaml. BINARY defaults to target/release/coracle.
# With DESTDIR set, the files are placed under it and nothing is started.
set -eu

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 1
}

# Renaming replaces a running binary, and leaves the old file or the new after a power cut.
place() {
    install -D -m "$1" "$2" "$3.new"
    sync "$3.new"
    mv -f "$3.new" "$3"
    sync "$(dirname "$3")"
}

here=$(dirname "$0")
root=${DESTDIR:-}
unit=$root/etc/systemd/system/coracle.service

role=server
! grep -qs '^ExecStart=.* agent$' "$unit" || role=agent
case ${1:-} in
--server | --agent)
    role=${1#--}
    shift
    ;;
esac
binary=${1:-$here/../target/release/coracle}

case $binary in
-h | --help)
    sed -n '2,8s/^# \{0,1\}//p' "$0"
    exit 0
    ;;
*/*) ;;
*) binary=./$binary ;;
esac
[ -f "$binary" ] || fail "there is no binary at $binary; run 'cargo build --release', or give its path"
if [ -z "$root" ]; then
    [ "$(id -u)" = 0 ] || fail "installing needs root; run this with sudo"
    [ -d /run/systemd/system ] || fail "systemd is not running here; have your init system run 'coracle server'"
    "$binary" --version 2>/dev/null | grep -q '^coracle ' ||
        fail "$binary is not a coracle that runs here; build it for $(uname -m), and make it executable"
fi

place 755 "$binary" "$root/usr/local/bin/coracle"
sed "/^ExecStart=/s/ server\$/ $role/" "$here/coracle.service" | place 644 /dev/stdin "$unit"
[ -z "$root" ] || exit 0

systemctl daemon-reload
systemctl enable --quiet coracle.service
systemctl restart coracle.service
# A wrong setting or a taken port ends coracle at once, and systemd then waits 2 s before it tries again.
sleep 1
systemctl is-active --quiet coracle.service || fail "coracle is installed but stopped again; 'journalctl -u coracle' says why"
echo "coracle $role is running; 'journalctl -u coracle' shows its log."
[ "$role" = agent ] || echo "As root: export KUBECONFIG=/var/lib/coracle/kubeconfig"
