# Pythia-410M (405,334,016 parameters), with EleutherAI's hyperparameters.
# Data, tokenizer and output folders come from a second file, such as configs/local_setup.yml.

num_layers: 24
hidden_size: 1024
num_attention_heads: 16
seq_length: 2048
max_position_embeddings: 2048
make_vocab_size_divisible_by: 128  # 50,304 rows, as published
pos_emb: rotary
rotary_pct: 0.25
gpt_j_residual: true
no_weight_tying: true
bias_gelu_fusion: true  # the tanh form of GELU
init_method: small_init
output_layer_init_method: wang_init
checkpoint_activations: true

optimizer:
  type: Adam
  params:
    lr: 3.0e-4
    betas: [0.9, 0.95]
    eps: 1.0e-8
weight_decay: 0.1
gradient_clipping: 1.0
lr_decay_style: cosine
warmup: 0.01
min_lr: 3.0e-5

train_iters: 143000  # 300 billion tokens
train_batch_size: 1024
train_micro_batch_size_per_gpu: 32  # lower it to save memory; the run stays the same
precision: fp16
fp16:
  initial_scale_power: 12

checkpoint_factor: 1000
extra_save_iters: [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
eval_interval: 1000
eval_iters: 10
log_interval: 10
