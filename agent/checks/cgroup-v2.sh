#!/bin/bash
# Runs the tests that need root under Debian's kernel with cgroup v2 alone, in an emulated machine with no network.
#
#   agent/checks/cgroup-v2.sh [SUITE [FILTER...]]
#
# SUITE is containers, net, cluster, or all (the default). Filters go to the test binaries. The exit code is 0 only if
# some test ran, and none failed or was skipped.
#
# MODULE is the machine's security module: apparmor (the default), selinux with a tiny enforcing policy, or none.
#
# It needs an x86-64 Debian with qemu-system-x86 and e2fsprogs, but neither root nor KVM. The kernel and the other packages
# are unpacked into CACHE, not installed. The machine is stopped after TIME_LIMIT seconds.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
project=$(cd "$here/../.." && pwd)
cache=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/coracle/cgroup-v2}
time_limit=${TIME_LIMIT:-3600}
module=${MODULE:-apparmor}
suites=${1:-all}
shift || true

fail() {
    echo "cgroup-v2: $*" >&2
    exit 1
}

case $suites in
    all) suites="containers net cluster" ;;
    containers | net | cluster) ;;
    *) fail "there is no suite '$suites'; name containers, net, cluster or all" ;;
esac
case $module in
    apparmor | selinux | none) ;;
    *) fail "there is no module '$module'; set MODULE to apparmor, selinux or none" ;;
esac
PATH=$PATH:/usr/sbin:/sbin
for program in qemu-system-x86_64 mke2fs apt-get dpkg-deb strip cc; do
    command -v "$program" >/dev/null || fail "$program is missing; install it"
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

# Prints the folder that holds a package's files.
unpacked() {
    if [ ! -d "$cache/$1" ]; then
        mkdir -p "$cache" "$work/$1"
        (cd "$work/$1" && apt-get -qq download "$1" >&2) || fail "cannot download $1; run apt-get update"
        rm -rf "$cache/$1.part"
        dpkg-deb -x "$work/$1"/*.deb "$cache/$1.part" || fail "cannot unpack $1 into $cache"
        mv "$cache/$1.part" "$cache/$1"
    fi
    echo "$cache/$1"
}

add_libraries() {
    ldd "$1" | grep -o '/[^ ]*' | while read -r library; do
        [ -e "$root$library" ] || install -D "$library" "$root$library"
    done
}

# Copies a built program to this path of the machine.
add_built() {
    mkdir -p "$root$(dirname "$2")"
    strip -o "$root$2" "$1"
    add_libraries "$1"
}

add_kernel_modules() {
    local modules version
    modules=$(dirname "$(find "$kernel" -name modules.order)")
    version=$(basename "$modules")
    mkdir -p "$root/lib/modules/$version"
    (cd "$modules" && find . -type f |
        grep -E -e '^\./modules\.' -e '/kernel/(lib|drivers/virtio|fs/(overlayfs|ext4|jbd2))/' \
            -e '/kernel/net/(802|llc|bridge|netfilter|ipv[46])/' \
            -e '/(mbcache|crc32c_generic|virtio_blk|loop|veth|tun|dummy)\.ko' |
        xargs cp --parents -t "$root/lib/modules/$version")
    "$busybox" depmod -b "$root" "$version"
}

add_programs() {
    local name source
    install "$busybox" "$root/usr/bin/busybox"
    for name in $("$busybox" --list); do
        [ "$name" = busybox ] || ln -s busybox "$root/usr/bin/$name"
    done
    ln -s /usr/bin/busybox "$root/sbin/modprobe"
    # The tests make their images of these, and a copy of busybox for each would take long to hash.
    for name in sh cat cp echo env false grep head id ls mkdir rm sleep touch true uname; do
        install "$(type -P "$name")" "$root/bin/$name"
        add_libraries "$root/bin/$name"
    done
    # The tests' C programs are compiled here, and found there by the hash of their source.
    while read -r source; do
        name=$root/compiled/$(md5sum <"$source" | cut -d' ' -f1)
        cc -o "$name" "$source"
        add_libraries "$name"
    done < <(find "$project/agent" -name '*.c')
    for name in init bin/cc bin/ldd; do
        install "$here/cgroup-v2-guest.sh" "$root/$name"
    done
}

add_security_module() {
    local package
    case $module in
        apparmor)
            package=$(unpacked apparmor)
            install "$(find "$package" -type f -path '*sbin/apparmor_parser')" "$root/sbin"
            add_libraries "$root/sbin/apparmor_parser"
            install -D -t "$root/etc/apparmor.d/abi" "$package"/etc/apparmor.d/abi/*
            ;;
        selinux)
            package=$(unpacked checkpolicy)
            "$package/usr/bin/checkpolicy" -M -U allow -o "$root/selinux-policy" "$here/selinux-policy.conf"
            ;;
    esac
}

add_suite() {
    local target built program
    case $1 in
        containers) target=(-p coracle-runtime --test containers) ;;
        net) target=(-p coracle-net --lib) ;;
        cluster) target=(-p coracle --test cluster) ;;
    esac
    built=$(cd "$project" && "${CARGO:-cargo}" test --no-run --message-format=json-render-diagnostics "${target[@]}" |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    while read -r program; do
        # The cluster tests know the paths of the binary and of the project's files.
        if [ "$(basename "$program")" = coracle ]; then
            add_built "$program" "$program"
            mkdir -p "$root$project/agent"
            cp -r "$project/examples" "$project/packaging" "$root$project"
        else
            add_built "$program" "/suites/$1"
        fi
    done <<<"$built"
}

kernel=$(unpacked "$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')")
busybox=$(find "$(unpacked busybox-static)" -type f -path '*bin/busybox')
mkdir -p "$root"/{bin,sbin,usr/bin,compiled,etc}
add_kernel_modules
add_programs
add_security_module
for suite in $suites; do
    add_suite "$suite"
done
printf '%s\n' "$@" >"$root/filters"
(cd "$root" && find . | "$busybox" cpio -o -H newc -R 0:0 >"$work/initramfs" 2>/dev/null)
mke2fs -q -t ext4 "$work/disk" 4G >/dev/null

timeout --foreground --kill-after=10 "$time_limit" qemu-system-x86_64 \
    -accel tcg -cpu max -smp 1 -m 2048 -nodefaults -nic none -display none -no-reboot -serial stdio \
    -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initramfs" \
    -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
    -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off cgroup_no_v1=all security=$module" </dev/null |
    sed -u 's/\r$//' | tee "$work/log" || fail "the machine failed, or was still running after $time_limit seconds"

count() { awk -v word="$1" '/^test result:/ { for (i = 2; i <= NF; i++) if ($i == word) sum += $(i - 1) } END { print sum + 0 }' "$work/log"; }
passed=$(count 'passed;')
failed=$(($(count 'failed;') + $(count failed)))
skipped=$(($(count 'ignored;') + $(grep -c 'SKIPPED' "$work/log" || true)))
echo "cgroup v2: $passed passed, $failed failed, $skipped skipped"
grep -qx 'every suite succeeded' "$work/log" || fail "a suite failed or did not finish"
((passed > 0 && failed == 0 && skipped == 0)) || fail "some test must run, and none be skipped"
