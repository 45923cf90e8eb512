# Completion of neox and its tools for fish. Where neox has nothing to offer, files are offered.
function __neox_offers
    set -l words (commandline --tokenize --current-process --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~/' $HOME/ -- $words[1])
    string match --quiet --regex '(^|/)neox$' -- $program; or set program neox
    command --query $program; or return 1
    set -l offers ($program completion --next -- $words "$typed" 2>/dev/null)
    set --query offers[1]; and printf '%s\n' $offers
end
for name in neox preprocess_data inspect_checkpoint
    complete --command $name --erase
    complete --command $name --condition '__neox_offers >/dev/null' --no-files --arguments '(__neox_offers)'
end
