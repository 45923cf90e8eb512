# The shape of GPT-2 small (124,439,808 parameters), with the optimizer settings of GPT-3 small.
# Data, tokenizer and output folders come from a second file, such as configs/local_setup.yml.

num_layers: 12
hidden_size: 768
num_attention_heads: 12
seq_length: 1024
max_position_embeddings: 1024
make_vocab_size_divisible_by: 1  # 50,257 rows, as published
pos_emb: learned
bias_gelu_fusion: true  # the tanh form of GELU
init_method: normal
output_layer_init_method: scaled_normal

optimizer:
  type: Adam
  params:
    lr: 6.0e-4
    betas: [0.9, 0.95]
    eps: 1.0e-8
weight_decay: 0.1
gradient_clipping: 1.0
lr_decay_style: cosine
warmup: 0.035
min_lr: 6.0e-5

train_iters: 20000  # 10 billion tokens
train_batch_size: 512
train_micro_batch_size_per_gpu: 8  # lower it to save memory; the run stays the same
precision: bfloat16

checkpoint_factor: 1000
eval_interval: 1000
eval_iters: 10
log_interval: 10
