#!/bin/bash
# Installs a .deb under real systemd, and follows a pod through restarts, a reinstallation, two shutdowns and a purge.
#
# Usage, as root: systemd.sh PATH/TO/coracle.deb
# It needs a Debian with systemd installed. That runs as process 1 in namespaces and cgroups of its own, on a throw-away
# overlay of the root that has no units but a few targets, the journal's and coracle's. All is killed after ten minutes.
set -euo pipefail

if [[ -z ${SYSTEMD_CHECK_FOLDER:-} ]]; then
    deb=$(realpath "${1:?usage: systemd.sh PATH/TO/coracle.deb}")
    SYSTEMD_CHECK_FOLDER=$(mktemp -d)
    export SYSTEMD_CHECK_FOLDER
    name=$(basename "$SYSTEMD_CHECK_FOLDER")
    trap 'rm -rf --one-file-system "$SYSTEMD_CHECK_FOLDER"; find /sys/fs/cgroup -depth -type d -path "*/$name*" -delete' EXIT
    timeout --foreground --signal=KILL 600 unshare --mount --pid --kill-child --mount-proc bash "$(realpath "$0")" "$deb"
    exit
fi

work=$SYSTEMD_CHECK_FOLDER root=$SYSTEMD_CHECK_FOLDER/root
events=$root/srv/events
units=/etc/systemd/system:/usr/lib/systemd/system
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    hierarchies=(/sys/fs/cgroup)
else
    mapfile -t hierarchies < <(find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d)
fi

# The machine's first process, in its new namespaces.
if [[ $1 == --boot ]]; then
    mount -t proc proc "$root/proc"
    mount -t sysfs -o ro sysfs "$root/sys"
    mount -t tmpfs tmpfs "$root/run"
    mount -t tmpfs -o mode=755 tmpfs "$root/dev"
    cp -a /dev/{null,zero,full,random,urandom,tty} "$root/dev"
    mkdir "$root"/dev/{shm,pts}
    ln -s /proc/self/fd "$root/dev/fd"
    [[ ${hierarchies[0]} == /sys/fs/cgroup ]] || mount -t tmpfs -o mode=755 tmpfs "$root/sys/fs/cgroup"
    for hierarchy in "${hierarchies[@]}"; do
        mkdir -p "$root$hierarchy"
        read -r kind options < <(findmnt -n -o FSTYPE,FS-OPTIONS "$hierarchy" | tail -n 1)
        [[ $options != *name=* ]] || options=none,$options
        mount -t "$kind" -o "$options" cgroup "$root$hierarchy"
    done
    cd "$root"
    pivot_root . mnt
    umount -l /mnt
    mount --make-rshared /
    exec env -i container=other "SYSTEMD_UNIT_PATH=$units" /lib/systemd/systemd --unit=multi-user.target
fi

inside() {
    nsenter --target "$init" --all env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

fail() {
    echo "FAILED: $*" >&2
    cat "$events" >&2 || true
    inside journalctl --no-pager -n 40 >&2 || true
    exit 1
}

eventually() {
    for _ in {1..400}; do
        if "$@" >/dev/null 2>&1; then return; fi
        sleep 0.3
    done
    fail "never happened: $*"
}

has_seen() {
    [[ $(xargs <"$events") == "$1" ]]
}

expect() { # EVENTS WHAT
    eventually has_seen "$1"
    echo "ok: $2"
}

boot() {
    boots=$((${boots:-0} + 1))
    (
        for hierarchy in "${hierarchies[@]}"; do
            own=$hierarchy/$(basename "$work")-$boots
            mkdir "$own"
            [[ $hierarchy != */cpuset ]] || cp "$hierarchy"/cpuset.{cpus,mems} "$own"
            echo 0 >"$own/cgroup.procs"
        done
        exec unshare --mount --uts --ipc --net --pid --cgroup --kill-child bash "$0" --boot
    ) &
    machine=$!
    eventually pgrep --parent "$machine" --exact systemd
    init=$(pgrep --parent "$machine")
    eventually inside systemctl is-active multi-user.target
}

shut_down() {
    local began=$SECONDS
    inside systemctl --no-block start poweroff.target
    wait "$machine" || true
    # systemd waits 90 s for a process that ignores it.
    ((SECONDS - began < 60)) || fail "the shutdown took $((SECONDS - began)) s"
    echo "the shutdown took $((SECONDS - began)) s"
}

main_pid() {
    inside systemctl show --value -p MainPID coracle
}

is_settled() {
    inside coracle status | grep -q '^Pods  *1 ready, 1 succeeded$'
}

# It must be another process, which has adopted the pod that never stopped.
check_replaced() { # OLD_PID WHAT
    eventually is_settled
    [[ $(main_pid) != "$1" ]] || fail "coracle was not replaced by $2"
    expect "job start" "the pod outlasts $2"
}

mkdir "$work"/{layers,data,image} "$root"
mount -t tmpfs tmpfs "$work/layers"
mkdir "$work"/layers/{upper,work}
mount -t overlay -o "lowerdir=/,upperdir=$work/layers/upper,workdir=$work/layers/work" overlay "$root"
rm -rf "$root"/{etc,usr/lib,lib}/systemd/{system,system-generators,system-shutdown} "$root"/usr/sbin/policy-rc.d \
    "$root"/etc/{coracle,machine-id,fstab} "$root"/var/lib/coracle "$root"/usr/local/bin/coracle
mkdir -p "$root"/{etc,usr/lib}/systemd/system "$root"/var/lib/coracle "$root"/{srv,mnt}
mount --bind "$work/data" "$root/var/lib/coracle"
cp /lib/systemd/system/systemd-{journald.service,journald.socket,poweroff.service} \
    /lib/systemd/system/{local-fs,shutdown,umount,final,poweroff}.target "$root/etc/systemd/system"
for target in sysinit basic multi-user; do
    printf '[Unit]\nWants=systemd-journald.service local-fs.target\nAllowIsolate=yes\n' >"$root/etc/systemd/system/$target.target"
done
# The watchdog is given less time than in the field.
mkdir "$root/etc/systemd/system/coracle.service.d"
printf '[Service]\nWatchdogSec=12\n' >"$root/etc/systemd/system/coracle.service.d/check.conf"
cp "$1" "$root/srv/coracle.deb"
: >"$events"

# An archive in the form of `docker save`, of this machine's shell.
cd "$work/image"
mapfile -t libraries < <(ldd /usr/bin/{sh,sleep} | grep -o '/[^ :]* (' | tr -d ' (' | sort -u)
tar -chf layer.tar --hard-dereference -C / usr/bin/{sh,sleep} "${libraries[@]#/}"
architecture=$(dpkg --print-architecture) digest=$(sha256sum layer.tar | cut -d' ' -f1)
echo "{\"architecture\":\"$architecture\",\"os\":\"linux\",\"config\":{},
    \"rootfs\":{\"type\":\"layers\",\"diff_ids\":[\"sha256:$digest\"]}}" >config.json
echo '[{"Config":"config.json","RepoTags":["check.test/shell:1"],"Layers":["layer.tar"]}]' >manifest.json
tar -cf "$root/srv/shell.tar" manifest.json config.json layer.tar
cat >"$root/srv/site.yaml" <<'END'
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    spec:
      restartPolicy: Never
      volumes: [{name: srv, hostPath: {path: /srv}}]
      containers:
        - name: main
          image: check.test/shell:1
          volumeMounts: [{name: srv, mountPath: /srv}]
          command: [sh, -c, '[ ! -e /etc/os-release ] && echo job >> /srv/events']
END
cat >"$root/srv/pod.yaml" <<'END'
apiVersion: v1
kind: Pod
metadata: {name: steady}
spec:
  shareProcessNamespace: true
  volumes: [{name: srv, hostPath: {path: /srv}}]
  containers:
    - name: main
      image: check.test/shell:1
      ports: [{containerPort: 80, hostPort: 8080}]
      volumeMounts: [{name: srv, mountPath: /srv}]
      command:
        - sh
        - -c
        - |
          trap 'sleep 2; echo stop >> /srv/events; exit' TERM
          echo start$NOTIFY_SOCKET >> /srv/events
          sleep 900 & wait
END

boot
inside dpkg -i /srv/coracle.deb >/dev/null
inside systemctl is-active --quiet coracle || fail "the package did not start coracle"
inside coracle image import /srv/shell.tar
inside cp /srv/site.yaml /var/lib/coracle/manifests
expect job "a Job runs in a container"
inside cp /srv/pod.yaml /var/lib/coracle/manifests
expect "job start" "a pod runs"
eventually is_settled
inside journalctl -u coracle -p info -o cat | grep '^coracle .* serves https' >/dev/null || fail "the journal has no log"

pid=$(main_pid)
inside systemctl restart coracle coracle-pods
check_replaced "$pid" "a restart"
pid=$(main_pid)
inside dpkg -i /srv/coracle.deb >/dev/null
check_replaced "$pid" "a reinstallation"
pid=$(main_pid)
inside sh -c "kill -STOP $pid"
eventually inside test ! -e "/proc/$pid"
check_replaced "$pid" "the watchdog"

shut_down
expect "job start stop" "a shutdown gives the pod its time"
boot
expect "job start stop start" "the pod returns after a boot, and the Job does not"
eventually is_settled
inside systemctl stop coracle
shut_down
expect "job start stop start stop" "so it does while coracle is stopped"
boot
expect "job start stop start stop start" "and it returns again"

inside dpkg -r coracle >/dev/null
expect "job start stop start stop start stop" "a removal stops the pod"
left=$(inside sh -c 'grep -h coracle/ /proc/1/mountinfo /proc/[0-9]*/cgroup; grep coracle /proc/[0-9]*/comm /proc/net/dev
    find /run /sys/fs/cgroup -maxdepth 2 -name "coracle*"; ! command -v nft >/dev/null || nft list tables') || true
[[ -z $left ]] || fail "the removal left $left"
[[ -s $work/data/state.db ]] || fail "the removal deleted the data"
inside dpkg -P coracle >/dev/null
[[ -z $(ls -A "$work/data") ]] || fail "the purge left data"
echo "ok: a removal leaves only the data, and a purge nothing"
shut_down
