#compdef neox preprocess_data inspect_checkpoint
# Completion of neox and its tools for zsh. Where neox has nothing to offer, files are offered.
_neox() {
    local program=${${(Q)words[1]}/#\~\//$HOME/} line offer
    local -a finished unfinished
    [[ ${program:t} == neox ]] || program=neox
    for line in ${(f)"$($program completion --next -- "${(@Q)words[1,CURRENT-1]}" "$PREFIX" 2>/dev/null)"}; do
        offer=${line%%$'\t'*}
        line=${${line/$'\t'/:}%:}
        if [[ $offer == *= ]]; then unfinished+=($line); else finished+=($line); fi
    done
    if (( $#finished + $#unfinished )); then
        _describe neox finished -- unfinished -S ''
    else
        compset -P '*='
        _files
    fi
}
if [[ $funcstack[1] == _neox ]]; then
    _neox "$@"
else
    compdef _neox neox preprocess_data inspect_checkpoint
fi
