# Completion of neox and its tools for bash. Where neox has nothing to offer, files are offered.
_neox() {
    local line=${COMP_LINE:0:COMP_POINT} words program offer settled
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    program=${1/#\~\//$HOME/}
    [[ ${program##*/} == neox ]] || program=neox
    # Bash replaces only what follows the last = of a word.
    settled=${words[${#words[@]} - 1]%"$2"}
    COMPREPLY=()
    while IFS=$'\t' read -r offer _; do
        COMPREPLY+=("${offer#"$settled"}")
        [[ $offer == *= ]] && compopt -o nospace
    done < <("$program" completion --next -- "${words[@]}" 2>/dev/null)
    return 0
}
complete -o default -F _neox neox preprocess_data inspect_checkpoint
