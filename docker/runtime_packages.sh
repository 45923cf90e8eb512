#!/bin/sh
# usage: runtime_packages.sh EXECUTABLE
#
# Prints the Debian packages that a machine needs to run it: those of the libraries that it links,
# and of mpirun.
set -eu
echo openmpi-bin
for library in $(objdump -p "$1" | sed -n 's/^ *NEEDED *//p'); do
    path=$(ldd "$1" | sed -n "s|^\t$library => \(.*\) (0x.*|\1|p")
    [ -n "$path" ] || continue # the loader itself
    real=$(readlink -f "$path")
    owners=$(dpkg -S "*${real#/usr}")
    echo "${owners%%:*}"
done
