# What `make demo` trains, in about a minute on two cores. The demo sets a tokenizer that it has
# learned; as it stands here, this is a model of bytes and needs no tokenizer files.

num_layers: 3
hidden_size: 128
num_attention_heads: 4
seq_length: 128
max_position_embeddings: 128
pos_emb: rotary
gpt_j_residual: true
init_method: small_init
output_layer_init_method: scaled_normal

optimizer:
  type: Adam
  params:
    lr: 4.0e-3
    betas: [0.9, 0.95]
lr_decay_style: cosine
warmup: 0.05
min_lr: 2.0e-4

train_iters: 1000
train_batch_size: 16
eval_interval: 250
eval_iters: 8
log_interval: 50

tokenizer_type: CharLevelTokenizer
data_path: build/demo/corpus_text_document
split: 90, 10, 0

save: build/demo/checkpoints
checkpoint_factor: 500
log_dir: build/demo/logs
