# Where things are on this computer. Give it after a model's file:
#   neox train configs/pythia/70M.yml configs/local_setup.yml
# Paths are relative to the folder that the command runs in.

# What `tools/preprocess_data --output-prefix data/corpus` writes, without .bin or .idx.
data_path: data/corpus_text_document

tokenizer_type: GPT2BPETokenizer
vocab_file: data/gpt2-vocab.json
merge_file: data/gpt2-merges.txt

# With one folder for both, the same command resumes where it stopped.
save: checkpoints
load: checkpoints
log_dir: logs
