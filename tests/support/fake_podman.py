"""A shell script that stands in for Podman."""

# It logs each call with what it was told of its storage and its proxy, and gets as far as `run`.
PODMAN = """#!/bin/sh
cd "$(dirname "$0")"
echo "data=$XDG_DATA_HOME proxy=$https_proxy $*" >> calls
case "$*" in
    --version) echo "podman version 4.3.1" ;;
    info*) cat info ;;
    pull*) touch pulled ;;
    "image inspect"*) [ -e pulled ] && echo 0123 ;;
    run*) echo "that will do" >&2; exit 125 ;;
esac
"""
