#!/bin/sh
# What runs inside the machine of cgroup-v2.sh: its first process, and stand-ins for the two tools that tests call.
set -eu
export PATH=/bin:/usr/bin

# No container can be made on the kernel's first file system, as pivot_root refuses to leave it.
leave_initramfs() {
    mkdir /new
    mount -t tmpfs -o mode=755 root /new
    for entry in /*; do
        [ "$entry" = /new ] || cp -a "$entry" /new
    done
    exec switch_root /new /init moved
}

set_up() {
    mkdir -p /proc /sys /dev /run /tmp /var/lib /root
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t securityfs securityfs /sys/kernel/security
    if [ -e /selinux-policy ]; then
        mount -t selinuxfs selinuxfs /sys/fs/selinux
        # The kernel takes a policy only in one write.
        dd if=/selinux-policy of=/sys/fs/selinux/load bs=1M status=none
        echo 1 >/sys/fs/selinux/enforce
    fi
    mount -t devtmpfs dev /dev
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    mkdir /dev/pts /dev/shm
    mount -t devpts -o ptmxmode=0666 devpts /dev/pts
    mount -t tmpfs shm /dev/shm
    mount -t tmpfs run /run
    modprobe -a virtio_pci virtio_blk crc32c_generic ext4 tun
    # A project that was built under /tmp has its files there.
    mkdir /disk
    mount -t ext4 /dev/vda /disk
    cp -a /tmp/. /disk
    mount --move /disk /tmp
    chmod 1777 /tmp
    printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >/etc/passwd
    printf 'root:x:0:\nnogroup:x:65534:\n' >/etc/group
    echo '127.0.0.1 localhost' >/etc/hosts
    : >/etc/resolv.conf
    hostname guest
    ip link set lo up

    # As systemd has it, with the tests in the cgroup of a service.
    mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 /sys/fs/cgroup
    echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
    mkdir -p /sys/fs/cgroup/system.slice/tests.service
    echo $$ >/sys/fs/cgroup/system.slice/tests.service/cgroup.procs
    mount --make-rshared /
}

run_suites() {
    echo "Linux $(uname -r), cgroup v2 with $(cat /sys/fs/cgroup/cgroup.controllers)"
    echo "Security modules: $(cat /sys/kernel/security/lsm)"
    set --
    while read -r filter; do
        [ -z "$filter" ] || set -- "$@" "$filter"
    done </filters
    verdict='every suite succeeded'
    for suite in /suites/*; do
        started=$(date +%s)
        HOME=/root "$suite" --test-threads 1 --color never "$@" </dev/null || verdict='a suite failed'
        echo "${suite##*/} took $(($(date +%s) - started)) s"
    done
    echo "$verdict"
}

compile() {
    while [ $# -gt 0 ]; do
        case $1 in
            -o) output=$2 ;;
            *.c) source=$1 ;;
        esac
        shift
    done
    cp "/compiled/$(md5sum <"$source" | cut -d' ' -f1)" "$output"
}

case ${0##*/}:${1:-} in
    cc:*) compile "$@" ;;
    ldd:*) exec /lib64/ld-linux-x86-64.so.2 --list "$1" ;;
    init:moved)
        set_up
        run_suites
        # Lets the serial line drain.
        sleep 1
        poweroff -f
        ;;
    *) leave_initramfs ;;
esac
