#!/bin/sh
# usage: [CORPUS=path] demo.sh BUILD [arguments for neox train]
#
# The whole workflow, for `make demo`. It prints each command before running it.
set -eu
build=$1
shift
demo=$build/demo

run() {
    printf '\n$ %s\n' "$*" | cut -c1-200 >&2
    "$@"
}

# By default the text is this project's own, a document to a file, mixed by checksum so that the
# validation split is like the rest.
corpus=${CORPUS:-$(find README.md docs neox -type f \( -name '*.md' -o -name '*.[ch]' \) \
    -exec cksum {} + | sort -n | cut -d' ' -f3- | paste -sd, -)}

rm -rf "$demo/checkpoints" "$demo/logs"
mkdir -p "$demo"
run "$build/neox" train-tokenizer --vocab-size 1024 --skip-bad --output "$demo/tokenizer.json" \
    --input "$corpus"
run "$build/neox" preprocess_data --tokenizer-type HFTokenizer --vocab-file "$demo/tokenizer.json" \
    --append-eod --skip-bad --output-prefix "$demo/corpus" --input "$corpus"
run "$build/neox" train configs/demo.yml --set "data_path=$demo/corpus_text_document" \
    --set tokenizer_type=HFTokenizer --set "vocab_file=$demo/tokenizer.json" \
    --set "save=$demo/checkpoints" --set "log_dir=$demo/logs" "$@"
printf '\nTo look at the model: tools/inspect_checkpoint %s\n' "$demo/checkpoints" >&2
run "$build/neox" generate --load "$demo/checkpoints" --prompt The --maximum-tokens 100 \
    --temperature 0.8 --top-p 0.9
