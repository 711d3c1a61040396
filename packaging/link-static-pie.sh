#!/bin/sh
# The linker for build.sh. For aarch64 with glibc, rustc compiles position-independent code but links a static
# program at a fixed address, so its own code would not be randomised. This asks $STATIC_PIE_CC for a static PIE instead.
set -eu

for word; do
    shift
    case $word in
    -no-pie) ;;
    -static) set -- "$@" -static-pie ;;
    *) set -- "$@" "$word" ;;
    esac
done
exec "$STATIC_PIE_CC" "$@"
