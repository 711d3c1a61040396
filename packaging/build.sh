#!/bin/sh
# Builds a static binary, a .deb and a tarball for each architecture, and lists them in SHA256SUMS.
#
#   packaging/build.sh [--out FOLDER] [--features LIST] [x86_64 | aarch64]...
#   packaging/build.sh [--out FOLDER] [--features LIST] --binary FILE
#
# The default is both architectures with the feature etcd, into dist/. --binary packs FILE and builds nothing.
# CARGO names the cargo to use, and SOURCE_DATE_EPOCH the files' date [default: that of the last commit].
set -eu
umask 022
export LC_ALL=C TZ=UTC

fail() {
    printf 'build.sh: %s\n' "$1" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null || fail "$1 is missing; install $2"
}

debian_name() {
    case $1 in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    esac
}

c_compiler() {
    if [ "$1" = "$native" ]; then echo gcc; else echo "$1-linux-gnu-gcc"; fi
}

emulator() {
    command -v "qemu-$1-static" || command -v "qemu-$1" || fail "qemu-$1 is missing; install qemu-user-static"
}

# Everything that a build needs is checked before the first one starts, as each takes many minutes.
check_toolchain() {
    cc=$(c_compiler "$1")
    if [ "$1" = "$native" ]; then
        need "$cc" "gcc and libc6-dev"
    else
        need "$cc" "gcc-$(echo "$1" | tr _ -)-linux-gnu and libc6-dev-$(debian_name "$1")-cross"
        emulator "$1" >/dev/null
    fi
    [ -f "$("$cc" -print-file-name=libc.a)" ] || fail "$cc has no static C library; install the one for $1"
    # Before 2.34, a static program could resolve no name without the same glibc's shared libraries.
    printf '#include <features.h>\n#if !__GLIBC_PREREQ(2, 34)\n#error\n#endif\n' | "$cc" -E - >/dev/null 2>&1 ||
        fail "$cc needs glibc 2.34 or later; build on Debian 12, Ubuntu 22.04 or a later system"
    [ -d "$("${RUSTC:-rustc}" --print target-libdir --target "$1-unknown-linux-gnu")" ] ||
        fail "Rust has no standard library for $1; run 'rustup target add $1-unknown-linux-gnu', or set CARGO"
}

# Sets $binary.
build() {
    cc=$(c_compiler "$1")
    target=$1-unknown-linux-gnu
    folder=${CARGO_TARGET_DIR:-$top/target}
    flags=$(printf '%s\037' -Ctarget-feature=+crt-static "-Clinker=$here/link-static-pie.sh" \
        -Csymbol-mangling-version=v0 \
        "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo")--remap-path-prefix=$top=coracle
    env "CC_$1_unknown_linux_gnu=$cc" "STATIC_PIE_CC=$cc" "CARGO_ENCODED_RUSTFLAGS=$flags" \
        "$CARGO" build --release --locked --package coracle --features "$features" --target "$target" --target-dir "$folder"
    binary=$folder/$target/release/coracle
}

architecture_of() {
    case $(readelf --file-header "$1" 2>/dev/null) in
    *X86-64*) echo x86_64 ;;
    *AArch64*) echo aarch64 ;;
    *) fail "$1 is not a program for x86-64 or aarch64" ;;
    esac
}

is_static_pie() {
    headers=$(readelf --file-header --program-headers --dynamic "$1")
    ! echo "$headers" | grep -Eq 'INTERP|NEEDED' && echo "$headers" | grep -q 'Type: *DYN'
}

# Runs the binary that is being packed, with none of this machine's settings.
coracle() {
    env -i CORACLE_CONFIG=/dev/null ${qemu:+"$qemu"} "$files/coracle" "$@"
}

# Fills $files with what both packages hold, and sets $version.
gather() {
    install -D -m 755 "$binary" "$files/coracle"
    version=$(coracle --version | sed -n 's/^coracle //p')
    [ -n "$version" ] || fail "$binary does not run, or is not coracle"
    install -m 644 "$here"/*.service "$files"
    mkdir "$files/completions"
    coracle man >"$files/coracle.1"
    coracle completions bash >"$files/completions/coracle.bash"
    coracle completions zsh >"$files/completions/_coracle"
    coracle completions fish >"$files/completions/coracle.fish"
    "$here/copyright.sh" "$1-unknown-linux-gnu" "$features" >"$files/copyright"
}

make_deb() {
    root=$work/$1/deb
    install -D -m 755 "$files/coracle" "$root/usr/bin/coracle"
    install -D -m 644 -t "$root/usr/lib/systemd/system" "$files"/*.service
    sed -i 's|/usr/local/bin/coracle|/usr/bin/coracle|g' "$root"/usr/lib/systemd/system/*
    install -D -m 644 "$files/coracle.1" "$root/usr/share/man/man1/coracle.1"
    gzip -9n "$root/usr/share/man/man1/coracle.1"
    install -D -m 644 "$files/completions/coracle.bash" "$root/usr/share/bash-completion/completions/coracle"
    install -D -m 644 -t "$root/usr/share/zsh/vendor-completions" "$files/completions/_coracle"
    install -D -m 644 -t "$root/usr/share/fish/vendor_completions.d" "$files/completions/coracle.fish"
    install -D -m 644 -t "$root/usr/share/doc/coracle" "$files/copyright"
    install -D -m 755 -t "$root/DEBIAN" "$here/debian/postinst" "$here/debian/prerm" "$here/debian/postrm"
    (cd "$root" && find usr -type f | sort | xargs md5sum) >"$root/DEBIAN/md5sums"
    # Not by du, whose answer depends on the file system.
    size=$(find "$root/usr" -type f -printf '%s\n' | awk '{ sum += int(($1 + 1023) / 1024) } END { print sum }')
    # For dpkg, 1.0.0~rc.1 comes before 1.0.0.
    sed -e "s/@VERSION@/$(echo "$version" | tr - '~')/" -e "s/@ARCHITECTURE@/$(debian_name "$1")/" -e "s/@SIZE@/$size/" \
        "$here/debian/control" >"$root/DEBIAN/control"
    find "$root" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
    dpkg-deb --root-owner-group "-Z$compressor" "-z$level" --threads-max=1 \
        --build "$root" "$work/out/coracle_${version}_$(debian_name "$1").deb" >/dev/null
}

make_tarball() {
    name=coracle-$version-$1
    install -m 755 "$here/install.sh" "$files"
    mv "$files" "$work/$1/$name"
    tar --create --file "$work/out/$name.tar" --directory "$work/$1" --format=ustar --sort=name \
        --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$name"
    gzip -n "-$level" "$work/out/$name.tar"
    mv "$work/$1/$name/coracle" "$work/out/$name"
}

pack() {
    files=$work/$1/files qemu='' compressor=xz level=6
    [ "$1" = "$native" ] || qemu=$(emulator "$1")
    if ! is_static_pie "$binary"; then
        [ -n "$given" ] || fail "$binary did not come out as a static PIE; check that $(c_compiler "$1") supports -static-pie"
        echo "build.sh: $binary is not a static PIE, so these packages are only for trying on this machine" >&2
        compressor=gzip level=1
    fi
    gather "$1"
    make_deb "$1"
    make_tarball "$1"
}

here=$(cd "$(dirname "$0")" && pwd)
top=$(dirname "$here")
native=$(uname -m)
out=$top/dist features=etcd given='' architectures=''
while [ $# -gt 0 ]; do
    case $1 in
    --out | --features | --binary) [ $# -gt 1 ] || fail "$1 needs a value" ;;
    esac
    case $1 in
    --out) out=$(realpath -m "$2") && shift ;;
    --features) features=$2 && shift ;;
    --binary) given=$(realpath -m "$2") && shift ;;
    x86_64 | x86-64 | amd64) architectures="$architectures x86_64" ;;
    aarch64 | arm64) architectures="$architectures aarch64" ;;
    -h | --help) exec sed -n '2,8s/^# \{0,1\}//p' "$0" ;;
    *) fail "unknown argument $1; see --help" ;;
    esac
    shift
done

CARGO=${CARGO:-cargo}
need "$CARGO" "Rust, or set CARGO"
CARGO=$(realpath -s "$(command -v "$CARGO")")
# A cargo that is not on PATH would otherwise use the rustc that is.
[ ! -x "$(dirname "$CARGO")/rustc" ] || export RUSTC="${RUSTC:-$(dirname "$CARGO")/rustc}"
need readelf binutils
need dpkg-deb dpkg
need gzip gzip
need tar "GNU tar"
# Cargo reads .cargo/config.toml from the working folder.
cd "$top"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || stat -c %Y Cargo.lock)}
export CARGO SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
mkdir "$work/out"
if [ -n "$given" ]; then
    [ -z "$architectures" ] || fail "--binary takes the architecture from the file; name none"
    [ -f "$given" ] || fail "there is no file $given"
    binary=$given
    architecture=$(architecture_of "$binary")
    pack "$architecture"
else
    architectures=$(echo "${architectures:-x86_64 aarch64}" | xargs -n 1 | sort -u)
    for architecture in $architectures; do check_toolchain "$architecture"; done
    for architecture in $architectures; do
        build "$architecture"
        pack "$architecture"
    done
fi

# The sums also cover this version's files from a run for the other architecture.
mkdir -p "$out"
mv -f "$work"/out/* "$out"
cd "$out"
sha256sum "coracle-$version"-* "coracle_$version"_*.deb >SHA256SUMS
echo "In $out:"
cut -c 67- SHA256SUMS
