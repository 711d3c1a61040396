#!/bin/sh
# Prints the licences of all that is linked into the binary for a target: packaging/copyright.sh TARGET [FEATURES]
set -eu
export LC_ALL=C
cd "$(dirname "$0")/.."
cargo=${CARGO:-cargo}

heading() {
    printf '\n======== %s\n\n' "$1"
}

tree=$("$cargo" tree --locked --package coracle --features "${2:-}" --target "$1" --edges normal,no-proc-macro \
    --prefix none --no-dedupe --format '{p} {l}')
# The workspace's own crates are those with a path.
crates=$(echo "$tree" | grep -v ' (/' | sort -u)
metadata=$("$cargo" metadata --locked --format-version 1 --all-features --filter-platform "$1")
folders=$(echo "$metadata" | grep -o '"manifest_path":"[^"]*"' | sed 's|.*":"||; s|/Cargo.toml"$||')

cat packaging/notice.txt
heading "coracle"
cat LICENSE
heading "Rust crates"
echo "$crates"

# Many crates have the same text, which is printed once under all their names.
texts=$(echo "$crates" | while read -r name version _; do
    folder=$(echo "$folders" | grep -E "/$name(-$(echo "${version#v}" | sed 's/[.+]/\\&/g'))?\$" | head -n 1)
    [ -d "$folder" ] || { echo "copyright.sh: cannot find the source of $name $version; run 'cargo fetch'" >&2 && exit 1; }
    find "$folder" -maxdepth 3 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname 'copyright*' \) \
        ! -name '*.rs' ! -path '*/sqlcipher/*' -exec sha256sum {} + | sed "s/  / $name /"
done)
for sum in $(echo "$texts" | cut -d ' ' -f 1 | sort -u); do
    same=$(echo "$texts" | grep "^$sum " | sort)
    heading "$(echo "$same" | cut -d ' ' -f 2 | uniq | xargs | fold -s -w 100)"
    cat "$(echo "$same" | head -n 1 | cut -d ' ' -f 3-)"
done

heading "The GNU C Library"
cat "${LGPL_TEXT:-/usr/share/common-licenses/LGPL-2.1}" ||
    { echo "copyright.sh: set LGPL_TEXT to a file with the text of the LGPL 2.1" >&2 && exit 1; }
