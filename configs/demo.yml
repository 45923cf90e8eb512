# What `make demo` trains, in under a minute on two cores: the recipe of configs/fast/. The demo
# sets a tokenizer that it has learned; as it stands here, this is a model of bytes and needs none.

num_layers: 3
hidden_size: 96
num_attention_heads: 3
ffn_hidden_size: 256
seq_length: 128
max_position_embeddings: 128
pos_emb: rotary
norm: rmsnorm
qk_norm: per_head
activation: swiglu
use_bias_in_mlp: false
scale_embedding: true
no_weight_tying: true
init_method: small_init
output_layer_init_method: wang_init

optimizer:
  type: Muon
  params:
    lr: 1.4e-2
    betas: [0.9, 0.95]
    momentum: 0.85
weight_decay: 0.1
lr_decay_style: wsd
wsd_decay_fraction: 0.6
warmup: 0.02

train_iters: 1000
train_batch_size: 16
eval_interval: 100
eval_iters: 6
log_interval: 100

tokenizer_type: CharLevelTokenizer
data_path: build/demo/corpus_text_document
split: 95, 5, 0

save: build/demo/checkpoints
checkpoint_factor: 500
log_dir: build/demo/logs
