#!/bin/sh
# usage: NEOX_PREFIX=folder [NEOX_DESTDIR=folder] install.sh install BUILD | uninstall
#
# For `make install` and `make uninstall`. Each file is noted in a list as it is installed, so
# uninstalling, from the sources of any version, removes those files and no others.
set -eu
umask 022

# zsh and sh leave the ~ of PREFIX=~/.local as it is.
case $NEOX_PREFIX in
[~] | [~]/*) prefix=$HOME${NEOX_PREFIX#?} ;;
*) prefix=$NEOX_PREFIX ;;
esac
root=${NEOX_DESTDIR:-}$prefix
list=share/neox/installed-files

check_writable() {
    mkdir -p "$root/$1" 2>/dev/null && [ -w "$root/$1" ] && return
    echo "Cannot write in $root/$1. Use sudo, or a folder of your own: PREFIX=~/.local" >&2
    exit 1
}

# Folders that other programs share, such as bin/, stay.
remove_listed() {
    while IFS= read -r file; do
        rm -f "$root/$file"
    done <"$root/$list"
    rm "$root/$list"
    for folder in share/neox share/doc/neox; do
        [ ! -d "$root/$folder" ] || find "$root/$folder" -depth -type d -empty -delete
    done
}

# Notes a file that is about to be made, and makes its folder.
announce() {
    mkdir -p "$(dirname "$root/$1")"
    printf '%s\n' "$1" >>"$root/$list"
}

copy() {
    announce "$3"
    install -m "$1" "$2" "$root/$3"
}

copy_folder() {
    find "$1" -type f | sort | while IFS= read -r file; do
        copy 644 "$file" "$2/$file"
    done
}

install_all() {
    build=$1
    check_writable bin
    check_writable share/neox
    [ ! -f "$root/$list" ] || remove_listed
    mkdir -p "$root/share/neox"
    copy 755 "$build/neox" bin/neox
    for tool in tools/*; do
        [ -L "$tool" ] || continue
        announce "bin/${tool#tools/}"
        ln -sf neox "$root/bin/${tool#tools/}"
    done
    # bash and fish look for a file of the command's name; zsh reads the names from the file.
    for name in neox $(find tools -maxdepth 1 -type l -printf '%f\n'); do
        copy 644 neox/cli/completion.bash "share/bash-completion/completions/$name"
        copy 644 neox/cli/completion.fish "share/fish/vendor_completions.d/$name.fish"
    done
    copy 644 neox/cli/completion.zsh share/zsh/site-functions/_neox
    copy 644 "$build/config.schema.json" share/neox/config.schema.json
    copy_folder configs share/neox
    copy 644 README.md share/doc/neox/README.md
    copy 644 CITATION.cff share/doc/neox/CITATION.cff
    copy_folder docs share/doc/neox

    echo "Installed $root/bin/neox, with configs in $root/share/neox/configs"
    case :$PATH: in
    *:"${prefix%/}/bin":*) ;;
    *) [ -n "${NEOX_DESTDIR:-}" ] || echo "$prefix/bin is not on your PATH" ;;
    esac
}

if [ "$1" = install ]; then
    install_all "$2"
elif [ -f "$root/$list" ]; then
    check_writable share/neox
    remove_listed
    echo "Removed neox from $root"
else
    echo "neox is not installed in $root; give the PREFIX that it was installed with" >&2
    exit 1
fi
