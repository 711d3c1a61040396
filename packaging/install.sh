#!/bin/sh
# Installs or upgrades coracle as a systemd service, and starts it. Running pods are left alone.
#
#   sudo ./install.sh [BINARY]
#   sudo ./install.sh --uninstall
#
# It is an agent if /etc/coracle/config.yaml names a `server`, and otherwise the server. BINARY defaults to the one
# beside this script, or else target/release/coracle. Uninstalling stops the pods and keeps the data.
# With DESTDIR set, only the files under it are changed.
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

# Each line has a file beside this script, and its place.
companions() {
    echo "coracle.service etc/systemd/system/coracle.service
coracle-pods.service etc/systemd/system/coracle-pods.service
coracle.1 usr/local/share/man/man1/coracle.1
completions/coracle.bash usr/local/share/bash-completion/completions/coracle
completions/_coracle usr/local/share/zsh/site-functions/_coracle
completions/coracle.fish usr/local/share/fish/vendor_completions.d/coracle.fish"
}

check_machine() {
    [ "$(id -u)" = 0 ] || fail "this needs root; run it with sudo"
    [ -d /run/systemd/system ] || fail "systemd is not running here; have your init system run 'coracle run'"
}

uninstall() {
    if [ -z "$root" ]; then
        check_machine
        systemctl disable --quiet coracle.service || true
        systemctl stop coracle.service coracle-pods.service || true
        # shellcheck source=/dev/null
        [ ! -r /etc/default/coracle ] || { set -a && . /etc/default/coracle; }
        [ ! -x "$installed" ] || { "$installed" stop-pods && "$installed" cleanup; } || fail "nothing is removed yet"
    fi
    companions | while read -r _ target; do rm -f "$root/$target"; done
    rm -f "$installed"
    [ -n "$root" ] || systemctl daemon-reload
    exit 0
}

here=$(dirname "$0")
root=${DESTDIR:-}
installed=$root/usr/local/bin/coracle
binary=$here/coracle
[ -f "$binary" ] || binary=$here/../target/release/coracle

case ${1:-} in
-h | --help) exec sed -n '2,9s/^# \{0,1\}//p' "$0" ;;
--uninstall) uninstall ;;
-*) fail "unknown flag $1; see --help" ;;
*/*) binary=$1 ;;
?*) binary=./$1 ;;
esac
[ -f "$binary" ] || fail "there is no binary at $binary; run 'cargo build --release', or give its path"
if [ -z "$root" ]; then
    check_machine
    "$binary" --version 2>/dev/null | grep -q '^coracle ' ||
        fail "$binary is not a coracle that runs here; build it for $(uname -m), and make it executable"
fi

place 755 "$binary" "$installed"
companions | while read -r file target; do
    [ ! -f "$here/$file" ] || place 644 "$here/$file" "$root/$target"
done
[ -z "$root" ] || exit 0

systemctl daemon-reload
systemctl enable --quiet coracle.service
systemctl restart coracle.service || fail "coracle is installed but did not start; 'journalctl -u coracle' says why"
echo "coracle is running; 'journalctl -u coracle' shows its log, and 'coracle doctor' checks the machine."
[ ! -f /var/lib/coracle/kubeconfig ] || echo "As root: export KUBECONFIG=/var/lib/coracle/kubeconfig"
