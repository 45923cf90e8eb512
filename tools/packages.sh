#!/bin/sh
# usage: packages.sh check|install GROUP...
#
# Finds the system packages that a group needs and this machine lacks. It looks for the header or
# program itself, so a library from a module system or built by hand counts. `check` names what is
# missing and fails; `install` gets it with apt-get.
set -eu

# Group, Debian package, and how to tell that it is there.
requirements() {
    cat <<'TABLE'
build   gcc              compiler
build   libc6-dev        header   stdio.h
build   pkg-config       program  pkg-config
build   libyaml-dev      header   yaml.h
build   libjansson-dev   header   jansson.h
build   zlib1g-dev       header   zlib.h
build   libxxhash-dev    header   xxhash.h
build   libpcre2-dev     header   pcre2.h
build   libutf8proc-dev  header   utf8proc.h
build   libzstd-dev      header   zstd.h
build   libarchive-dev   header   archive.h
build   nettle-dev       header   nettle/base64.h
build   libcurl4-openssl-dev  header  curl/curl.h
build   libsnappy-dev    header   snappy-c.h
build   liblz4-dev       header   lz4.h
build   libcsv-dev       header   csv.h
mpi     libopenmpi-dev   pkg_config  ompi-c
mpi     openmpi-bin      program  mpirun
onednn  libdnnl-dev      header   dnnl.h
demo    bible-kjv        program  bible
python  python3-venv     module   ensurepip
python  ca-certificates  file     /etc/ssl/certs
test    libcmocka-dev    header   cmocka.h
test    git              program  git
test    iproute2         program  ip
test    openssl          program  openssl
test    zstd             program  zstd
slurm   iproute2         program  ip
slurm   munge            file     /usr/sbin/munged
slurm   slurm-wlm        file     /usr/sbin/slurmctld
simulator g++            program  g++
gcide   dict-gcide       file     /usr/share/dictd/gcide.dict.dz
peers   g++              program  g++
peers   python3-dev      python_header
peers   zsh              program  zsh
peers   fish             program  fish
browser chromium         program  chromium
bench   time             file     /usr/bin/time
lint    clang-format     program  clang-format
lint    clang-tidy       program  clang-tidy
lint    libomp-dev       package  libomp-dev
lint    shellcheck       program  shellcheck
bundle  libbz2-dev       header   bzlib.h
bundle  liblzma-dev      header   lzma.h
fuzz    clang            program  clang
fuzz    libclang-rt-dev  package  libclang-rt-dev
fuzz    libomp-dev       package  libomp-dev
arm     gcc-aarch64-linux-gnu  program  aarch64-linux-gnu-gcc
arm     libc6-dev-arm64-cross  file     /usr/aarch64-linux-gnu/include/stdio.h
arm     qemu-user        program  qemu-aarch64
TABLE
}

compiler=${CC:-cc}

is_present() {
    case $1 in
    compiler) command -v "${compiler%% *}" ;;
    program) command -v "$2" ;;
    file) test -e "$2" ;;
    header) echo "#include <$2>" | $compiler -DPCRE2_CODE_UNIT_WIDTH=8 -M -x c - ;;
    pkg_config) pkg-config --exists "${MPI_PACKAGE:-$2}" ;;
    module) python3 -c "import $2" ;;
    python_header) test -e "$(python3 -c 'import sysconfig as s; print(s.get_path("include"))')/Python.h" ;;
    package) dpkg -s "$2" ;;
    esac >/dev/null 2>&1
}

action=$1
shift
groups=" $* "
missing=$(requirements | while read -r group package kind name; do
    case $groups in *" $group "*) is_present "$kind" "$name" || printf ' %s' "$package" ;; esac
done)
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo="sudo "
if [ "$action" = check ] || ! command -v apt-get >/dev/null; then
    echo "Missing packages, by their Debian and Ubuntu names:$missing" >&2
    echo "Install them with: ${sudo}apt-get install$missing" >&2
    exit 1
fi
echo "Installing missing packages:$missing" >&2
as_root() {
    if [ -n "$sudo" ]; then sudo "$@"; else "$@"; fi
}
as_root apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
