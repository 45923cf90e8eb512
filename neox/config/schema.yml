# Every config key, once. generator/ turns this file into the C structs, the loader's table, the
# reference page (`make docs`) and a JSON Schema.
#
# A key under `groups` works, and is a field of its group's struct. It has:
#   kind      a name from `kinds`: what the key means for a resume, a fine-tune and an export
#   type      bool, int, float, text, or a name from `choices`
#   shape     pair, list or per_layer, if it is not one value
#   default   without one, an unset key is zero in C and null in print
#   min, max  inclusive bounds; `above` and `below` are exclusive. A number needs both ends.
#   field     its name in C, if not the key's
#   alias     another name for it. A nested key's alias is GPT-NeoX's top-level copy of it.
#   help      a sentence
# Keys nested in one map stay together.
#
# To make a key work, move it from `no_effect` or `unsupported` to a group. To make a choice work,
# move it from `unsupported` to `works`.

# What follows when a key's value is not that of the checkpoint or model that a run starts from.
#   resume, finetune  refused, warns or allowed. `finetune` also holds for evaluating and generating.
#   inherited         a config that leaves the key out takes it from `load`
#   exported          an export is refused unless a class of transformers has the same value
# Only a key of the model can be inherited or exported.
kinds:
  weights:
    {resume: refused, finetune: refused, inherited: true, exported: true,
     help: "The weights' shapes, or what they mean."}
  function:
    {resume: warns, finetune: warns, inherited: true, exported: true,
     help: "What the weights compute, by little enough to train on."}
  attention:
    {resume: warns, finetune: allowed, inherited: true, exported: true,
     help: "Each layer's pattern of attention."}
  context:
    {resume: warns, finetune: allowed, inherited: true, exported: false,
     help: "How much text the model is shown at once."}
  routing:
    {resume: warns, finetune: allowed, inherited: true, exported: false,
     help: "How the experts' routers are trained."}
  label:
    {resume: allowed, finetune: allowed, inherited: true, exported: false,
     help: "What a model is called, which changes nothing that it computes."}
  tokenizer:
    {resume: refused, finetune: refused, inherited: false, exported: false,
     help: "What the ids mean. A config that names no tokenizer uses the model's own. A fine-tune may name one of any type that keeps the model's ids."}
  adapters:
    {resume: refused, finetune: allowed, inherited: true, exported: false,
     help: "Which adapters there are. A fine-tune that changes them first merges those that it loads."}
  adaptation:
    {resume: warns, finetune: allowed, inherited: true, exported: false,
     help: "How the adapters are scaled, and the frozen weights held."}
  objective:
    {resume: refused, finetune: allowed, inherited: false, exported: false,
     help: "What the run learns, and so what its samples and its reference model are."}
  optimizer:
    {resume: refused, finetune: allowed, inherited: false, exported: false,
     help: "What the optimizer's state means. `no_load_optim` allows a change."}
  schedule:
    {resume: refused, finetune: allowed, inherited: false, exported: false,
     help: "The learning rate. `override_lr_scheduler` allows a change."}
  training:
    {resume: warns, finetune: allowed, inherited: false, exported: false,
     help: "The samples, the loss or the update."}
  skips:
    {resume: allowed, finetune: allowed, inherited: false, exported: false,
     help: "The steps to leave out, which is a reason to go back to an earlier one."}
  free:
    {resume: allowed, finetune: allowed, inherited: false, exported: false,
     help: "How a run starts, is laid out and reports, or a key that only leads to another."}

choices:
  PositionKind:
    works: [learned, rotary, sinusoidal, rpe, alibi, none]
  RopeType:
    works: [default, linear, llama3, dynamic, yarn, longrope]
  AttentionSpan:
    works: [full_attention, sliding_attention]
    identifiers: {full_attention: FULL, sliding_attention: SLIDING}
  QkNormKind:
    works: [none, per_head, across_heads]
  NormPlacement:
    works: [pre, sandwich, reordered]
  HfModelType:
    works: [auto, llama, mistral, qwen2, phi3, smollm3]
  NormKind:
    works: [layernorm, rmsnorm, scalenorm, non_parametric_layernorm]
    synonyms: {te_layernorm: layernorm, te_rmsnorm: rmsnorm}
  ActivationKind:
    works: [gelu, relu, silu, softsign, mish, swiglu, geglu, reglu, glu, bilinear, geglu_tanh]
    synonyms: {swish: silu}
  AttentionKind:
    works: [global, flash, local, sparse_fixed, sparse_variable, bigbird, bslongformer, mamba]
    unsupported: [gmlp, amlp, rwkv]
  RouterType:
    works: [sinkhorn, topk]
  BalanceLoss:
    works: [megablocks, deepspeed, transformers]
  MoeType:
    works: [megablocks, deepspeed]
  InitMethod:
    works: [normal, scaled_normal, single_residual_scaled_normal, small_init, wang_init,
            xavier_normal, xavier_uniform, orthogonal, scaled_orthogonal]
  OptimizerType:
    works: [Adam, Lion, SGD, Muon]
    synonyms: {AdamW: Adam, cpu_adam: Adam, cpu_torch_adam: Adam}
    unsupported: [onebitadam, sm3, madgrad_wd, ZeroOneAdam, Lamb, OneBitLamb, Adagrad, MuAdam, MuAdamW, MuSGD]
  DecayStyle:
    works: [constant, linear, cosine, exponential, wsd, cosine_v1]
  CurriculumType:
    works: [seqlen]
  CurriculumSchedule:
    works: [fixed_linear, fixed_root, fixed_discrete]
    unsupported: [custom]
  TokenizerType:
    works: [GPT2BPETokenizer, HFTokenizer, HFGPT2Tokenizer, SPMTokenizer, TiktokenTokenizer, CharLevelTokenizer]
    identifiers: {GPT2BPETokenizer: GPT2_BPE, HFTokenizer: HF, HFGPT2Tokenizer: HF_GPT2, SPMTokenizer: SPM, TiktokenTokenizer: TIKTOKEN, CharLevelTokenizer: CHAR_LEVEL}
  Precision:
    works: [fp32, fp16, bfloat16, fp8]
    synonyms: {bf16: bfloat16, bfp16: bfloat16}
  Fp8Format:
    works: [hybrid, e4m3]
  FrozenPrecision:
    works: [fp32, bfloat16, nf4]
    synonyms: {bf16: bfloat16, float32: fp32}
  LoraTarget:
    works: [q_proj, k_proj, v_proj, qkv_proj, o_proj, gate_proj, up_proj, gate_up_proj, down_proj, c_proj,
            in_proj]
    synonyms: {query_key_value: qkv_proj, c_attn: qkv_proj, dense: o_proj, out_proj: o_proj,
               dense_h_to_4h: up_proj, c_fc: up_proj, fc_in: up_proj, fc1: up_proj,
               dense_4h_to_h: down_proj, fc_out: down_proj, fc2: down_proj}
  DeviceChoice:
    works: [auto, cpu, cuda]
  OffloadDevice:
    works: [none, cpu]
    unsupported: [nvme]
  LauncherKind:
    works: [pdsh, openmpi, mvapich, slurm, jsrun]
    unsupported: [mpich, impi]
  PackImpl:
    works: [packed, pack_until_overflow, unpacked, best_fit]
  TrainImpl:
    works: [normal, dpo, kto, rm]
    unsupported: [reinforce]
  DatasetImpl:
    works: [gpt2, pairwise]
    unsupported: [online]
  GenerationMode:
    works: [unconditional, input-file, interactive]
    identifiers: {input-file: INPUT_FILE}
    unsupported: [precompute]
  MlpType:
    works: [regular, llama]
  QkvLayout:
    works: [unknown, stacked, per_head]
  CheckpointScale:
    works: [linear, log]

groups:
  model:
    num_layers: {kind: weights, type: int, min: 1, max: 4096, help: Transformer blocks. Required.}
    hidden_size: {kind: weights, type: int, min: 1, max: 262144, help: Width of the residual stream. Required.}
    num_attention_heads: {kind: weights, type: int, min: 1, max: 262144, help: "Must divide hidden_size, unless head_dim is set. Required unless every block is Mamba."}
    num_kv_heads: {kind: weights, type: int, min: 1, max: 262144, help: Heads of keys and values. Fewer than num_attention_heads is grouped-query attention.}
    head_dim: {kind: weights, type: int, min: 1, max: 262144, help: Channels in a head. hidden_size / num_attention_heads if unset.}
    word_embed_proj_dim: {kind: weights, type: int, min: 1, max: 262144, help: "Width of the embedding and the output layer. If it is not hidden_size, two more matrices convert, as in OPT-350M."}
    seq_length: {kind: context, type: int, min: 1, max: 16777216, help: Tokens in a sample. Required to read data.}
    max_position_embeddings: {kind: weights, type: int, min: 1, max: 16777216, help: "The longest sequence that the model takes. Required unless every block is Mamba. Free to change unless pos_emb is learned."}
    ffn_hidden_size: {kind: weights, type: int, min: 1, max: 2097152, help: The MLP's real width. Derived from the next three keys if unset.}
    intermediate_size: {kind: free, type: int, min: 1, max: 2097152, help: "The MLP's width before rounding, or for a gated activation three times that. Four times hidden_size if unset."}
    expansion_factor: {kind: free, type: float, above: 0, max: 1024, help: intermediate_size as a multiple of hidden_size.}
    mlp_multiple_of: {kind: free, type: int, default: 1, min: 1, max: 65536, help: The MLP's width is rounded up to a multiple of this.}
    make_vocab_size_divisible_by: {kind: free, type: int, default: 128, min: 1, max: 65536, help: The vocabulary is rounded up to a multiple of this.}
    padded_vocab_size: {kind: weights, type: int, min: 1, max: 16777216, help: "Rows of the embedding. A model from `load` keeps its own, unless a fine-tune's tokenizer has added tokens, for which it grows; otherwise the tokenizer decides, whatever is set here."}
    pos_emb: {kind: weights, type: PositionKind, default: learned, help: How the model sees positions.}
    rotary_pct: {kind: weights, type: float, default: 1.0, min: 0, max: 1, help: The share of each head's channels that rotate.}
    rotary_emb_base: {kind: weights, type: int, default: 10000, min: 1, max: 1e12, help: Base of the rotary frequencies.}
    rope_local_base_freq: {kind: weights, type: int, min: 1, max: 1e12, help: "A base of their own for the sliding layers, which then go without rope_scaling, as in Gemma 3."}
    no_rope_layers: {kind: weights, type: int, shape: per_layer, min: 0, max: 1, help: "As in SmolLM3: 0 for a layer without rotary positions, and 1 for a layer with them."}
    rope_scaling.rope_type: {kind: function, field: rope_type, type: RopeType, default: default, help: "How the rotary frequencies are slowed, as in Hugging Face's key of this name."}
    rope_scaling.factor: {kind: function, field: rope_factor, type: float, default: 1.0, min: 1, max: 1e9, help: What the slowed frequencies are divided by.}
    rope_scaling.low_freq_factor: {kind: function, field: rope_low_turns, type: float, default: 1.0, above: 0, max: 1e9, help: llama3 slows fully a frequency with fewer turns than this in the original length.}
    rope_scaling.high_freq_factor: {kind: function, field: rope_high_turns, type: float, default: 4.0, above: 0, max: 1e9, help: llama3 leaves alone a frequency with more turns than this.}
    rope_scaling.original_max_position_embeddings: {kind: function, field: rope_original_length, type: int, default: 8192, min: 1, max: 16777216, help: "The original length, for all types but linear."}
    rope_scaling.attention_factor: {kind: function, field: rope_attention_factor, type: float, above: 0, max: 1e3, help: "What yarn and longrope multiply the rotated channels by. If unset, it follows from factor."}
    rope_scaling.beta_fast: {kind: function, field: rope_beta_fast, type: float, default: 32.0, above: 0, max: 1e9, help: yarn leaves alone a frequency with more turns than this in the original length.}
    rope_scaling.beta_slow: {kind: function, field: rope_beta_slow, type: float, default: 1.0, above: 0, max: 1e9, help: yarn slows fully a frequency with fewer turns than this.}
    rope_scaling.truncate: {kind: function, field: rope_truncate, type: bool, default: true, help: yarn rounds the ends of its ramp to whole pairs of channels.}
    rope_scaling.short_factor: {kind: function, field: rope_short_factors, type: float, shape: list, above: 0, max: 1e9, help: What longrope divides each frequency by while seq_length is within the original length.}
    rope_scaling.long_factor: {kind: function, field: rope_long_factors, type: float, shape: list, above: 0, max: 1e9, help: The same beyond it.}
    opt_pos_emb_offset: {kind: weights, type: int, default: 0, min: 0, max: 16777216, help: The row of the learned table that the first position uses.}
    rpe_num_buckets: {kind: weights, type: int, default: 32, min: 2, max: 4096, help: Rows of the T5 bias's table.}
    rpe_max_distance: {kind: weights, type: int, default: 128, min: 2, max: 16777216, help: The distance at which the T5 bias reaches its last row.}
    apply_query_key_layer_scaling: {kind: attention, type: bool, default: false, help: "In global layers, multiplies the alibi or rpe bias by the layer's index. It has no other effect."}
    norm: {kind: weights, type: NormKind, default: layernorm, help: The normalization layer.}
    layernorm_epsilon: {kind: function, type: float, default: 1.0e-5, min: 1e-30, max: 1, help: Added to the variance.}
    rms_norm_epsilon: {kind: function, type: float, default: 1.0e-8, min: 1e-30, max: 1, help: Added to the mean square.}
    scalenorm_epsilon: {kind: function, type: float, default: 1.0e-8, min: 1e-30, max: 1, help: The least length that scalenorm divides by.}
    zero_centered_gamma: {kind: weights, type: bool, default: false, help: "Norms multiply by 1 + their weight, which starts at 0, as in Gemma."}
    norm_placement: {kind: weights, type: NormPlacement, default: pre, help: "Whether a norm takes each sublayer's input, its input and its output (sandwich, as in Gemma), or its output alone (reordered, as in OLMo 2)."}
    use_qk_layernorm: {kind: weights, type: bool, default: false, help: Normalize queries and keys.}
    qk_norm: {kind: weights, type: QkNormKind, default: none, help: "A norm for the queries and another for the keys: of each head, with a weight that the heads share, as in Qwen3; or across the heads, as in OLMo 2."}
    post_norm: {kind: weights, type: bool, default: false, help: "Normalize after each residual sum and not at the end, as in OPT-350M."}
    activation: {kind: weights, type: ActivationKind, default: gelu, help: The MLP's activation.}
    bias_gelu_fusion: {kind: function, type: bool, default: false, help: Use the tanh form of GELU instead of the exact one.}
    attention_config: {kind: attention, type: AttentionKind, shape: per_layer, help: Each layer's attention. All global if unset; flash is the same function.}
    sliding_window_width: {kind: function, type: int, min: 1, max: 16777216, help: How many earlier tokens a token sees besides itself.}
    layer_types: {kind: function, type: AttentionSpan, shape: per_layer, help: Which layers have the sliding window. All if unset.}
    query_pre_attn_scalar: {kind: weights, type: int, min: 1, max: 1e9, help: "Attention's scores are divided by the root of this. head_dim if unset."}
    attn_logit_softcapping: {kind: function, type: float, min: 1e-3, max: 1e6, help: "A cap c that turns each of attention's scores s into c tanh(s / c)."}
    final_logit_softcapping: {kind: function, type: float, min: 1e-3, max: 1e6, help: The same for the logits.}
    scale_embedding: {kind: weights, type: bool, default: false, help: "Multiply the tokens' embeddings by the root of hidden_size, as in Gemma."}
    reset_attention_mask: {kind: context, type: bool, default: false, help: "Stop attention, and restart Mamba's state, at the boundaries of documents."}
    sparsity_config.block: {kind: attention, field: sparse_block, type: int, default: 16, min: 1, max: 65536, help: Tokens in a block of a sparse layer.}
    sparsity_config.different_layout_per_head: {kind: attention, field: layout_per_head, type: bool, default: false, help: Let heads differ in their global and random blocks.}
    sparsity_config.num_local_blocks: {kind: attention, field: num_local_blocks, type: int, min: 1, max: 16777216, help: The window of local and sparse_fixed. 4 if unset.}
    sparsity_config.num_sliding_window_blocks: {kind: attention, field: num_sliding_window_blocks, type: int, min: 1, max: 16777216, help: "The window of bigbird and bslongformer, 3 if unset; also of local, if num_local_blocks is unset."}
    sparsity_config.num_global_blocks: {kind: attention, field: num_global_blocks, type: int, default: 1, min: 0, max: 16777216, help: For sparse_fixed and bigbird.}
    sparsity_config.num_different_global_patterns: {kind: attention, field: num_global_patterns, type: int, default: 1, min: 1, max: 16777216, help: How many placings of sparse_fixed's global blocks the heads take in turn.}
    sparsity_config.local_window_blocks: {kind: attention, field: local_window_blocks, type: int, shape: list, default: [4], min: 1, max: 16777216, help: The windows of sparse_variable; the last repeats.}
    sparsity_config.global_block_indices: {kind: attention, field: global_block_indices, type: int, shape: list, default: [0], min: 0, max: 16777216, help: For sparse_variable and bslongformer.}
    sparsity_config.global_block_end_indices: {kind: attention, field: global_block_ends, type: int, shape: list, min: 1, max: 16777216, help: Makes each of those the start of a range that ends before this.}
    sparsity_config.num_random_blocks: {kind: attention, field: num_random_blocks, type: int, default: -1, min: -1, max: 1024, help: "-1 is 1 for bigbird, and 0 for sparse_variable."}
    gpt_j_residual: {kind: weights, type: bool, default: false, help: Run attention and the MLP side by side on the same input.}
    gpt_j_tied: {kind: weights, type: bool, default: false, help: Those two share one norm.}
    no_weight_tying: {kind: weights, type: bool, default: false, help: Give the output layer a matrix of its own.}
    use_bias_in_attn_linear: {kind: weights, type: bool, default: true, help: Biases in attention's two projections.}
    add_qkv_bias: {kind: weights, type: bool, default: false, help: "A bias in the first of those even without use_bias_in_attn_linear, as in Qwen2."}
    use_bias_in_mlp: {kind: weights, type: bool, default: true, help: Biases in the MLP's two layers.}
    use_bias_in_final_linear: {kind: weights, type: bool, default: false, help: "A bias in the output layer, as in GPT-J."}
    hf_model_type: {kind: label, type: HfModelType, default: auto, help: "The class that an export prefers, of several that compute the model."}
    mlp_type: {kind: free, type: MlpType, default: regular, help: "llama is the gated MLP of GPT-NeoX before September 2024: no biases, and intermediate_size as its real width."}
    te_mha: {kind: free, type: bool, default: false, help: "Transformer Engine's attention, which always has biases."}
    te_layernorm_mlp: {kind: free, type: bool, default: false, help: "Transformer Engine's MLP: biases, a norm of its own, the tanh form of GELU, and intermediate_size as its real width."}
    moe_num_experts: {kind: weights, alias: num_experts, type: int, default: 1, min: 1, max: 1024, help: "Experts in place of a block's MLP; 1 for none."}
    moe_expert_interval: {kind: free, alias: expert_interval, type: int, default: 1, min: 1, max: 4096, help: "Blocks 0, n, 2n and so on have experts."}
    moe_sparse_layers: {kind: weights, type: int, shape: per_layer, min: 0, max: 1, help: "1 for a block with experts, and 0 for one with the plain MLP. Derived from moe_expert_interval if unset."}
    moe_top_k: {kind: function, type: int, default: 1, min: 1, max: 32, help: The experts that each token goes to.}
    moe_ffn_hidden_size: {kind: weights, type: int, min: 1, max: 2097152, help: "An expert's real width. Derived as GPT-NeoX does if unset."}
    moe_router_type: {kind: weights, type: RouterType, default: sinkhorn, help: "topk takes the likeliest experts. In training, sinkhorn first evens out a micro-batch's load."}
    moe_norm_topk_prob: {kind: weights, type: bool, default: false, help: "Divide a token's weights by their sum over its experts, as in Mixtral."}
    moe_shared_ffn_hidden_size: {kind: weights, type: int, default: 0, min: 0, max: 2097152, help: "The width of a shared expert, which every token goes through; 0 for none."}
    moe_shared_expert_gate: {kind: weights, type: bool, default: false, help: "Weigh the shared expert by a learned sigmoid, as in Qwen2-MoE."}
    moe_type: {kind: free, type: MoeType, default: megablocks, help: "In GPT-NeoX's configs from before May 2025, the library whose defaults apply."}
    moe_loss_coeff: {kind: routing, type: float, default: 0.0, min: 0, max: 1e6, help: "The weight of the load-balancing loss, which is taken over the global batch."}
    moe_loss_type: {kind: routing, type: BalanceLoss, default: megablocks, help: Whose formula that loss follows.}
    moe_z_loss_coeff: {kind: routing, type: float, default: 0.0, min: 0, max: 1e6, help: "The weight of the mean square of the routers' log-sum-exp."}
    moe_jitter_eps: {kind: routing, type: float, default: 0.0, min: 0, below: 1, help: "In training, a topk router's input is multiplied by 1 plus uniform noise up to this."}
    mamba_inner_size: {kind: weights, type: int, min: 1, max: 2097152, help: "Channels in a Mamba block. If unset, intermediate_size, or expansion_factor (2) times hidden_size."}
    mamba_state_size: {kind: weights, type: int, default: 16, min: 1, max: 256, help: The numbers of state in each channel.}
    mamba_conv_kernel: {kind: weights, type: int, default: 4, min: 1, max: 16, help: The tokens that its convolution spans.}
    mamba_dt_rank: {kind: weights, type: int, min: 1, max: 262144, help: "The rank of its time step's projection. hidden_size / 16, rounded up, if unset."}
    mamba_use_bias_in_conv: {kind: weights, type: bool, default: true, help: A bias in the convolution.}
    mamba_use_bias_in_linears: {kind: weights, type: bool, default: false, help: "Biases in in_proj and out_proj."}
    mamba_use_bias_in_x_proj: {kind: weights, type: bool, default: false, help: "A bias in x_proj. As mamba_use_bias_in_linears if unset."}
    use_mup: {kind: weights, type: bool, default: false, help: "The maximal update parametrization, under which the best learning rate does not depend on the width."}
    mup_base_hidden_size: {kind: weights, type: int, min: 1, max: 262144, help: "The width that the settings were tuned at. Read from base_shapes_file if unset."}
    mup_init_scale: {kind: free, type: float, default: 1.0, above: 0, max: 1e6, help: Multiplies every weight that is drawn.}
    mup_attn_temp: {kind: weights, type: float, default: 1.0, min: 1e-6, max: 1e6, help: "Attention's scores are divided by this and by head_dim."}
    mup_output_temp: {kind: weights, type: float, default: 1.0, min: 1e-6, max: 1e6, help: "The logits are divided by this, and by the width over the base's."}
    mup_embedding_mult: {kind: weights, type: float, default: 1.0, min: 1e-6, max: 1e6, help: "Multiplies the embedding's output."}
    mup_rp_embedding_mult: {kind: weights, type: float, default: 1.0, min: 1e-6, max: 1e6, help: Multiplies learned or sinusoidal positions.}
    z_loss: {kind: training, type: float, default: 0.0, min: 0, max: 1e6, help: "In training, adds this times the square of each token's log-sum-exp, or of a reward model's score, to its loss."}
    train_impl: {kind: objective, type: TrainImpl, default: normal, help: "Language modelling, DPO, KTO, or a reward model, whose output layer gives one score."}
    init_method: {kind: free, type: InitMethod, default: normal, help: "For embeddings, QKV, the MLP's first layer and the output layer."}
    output_layer_init_method: {kind: free, type: InitMethod, default: scaled_normal, help: For the two matrices that write to the residual stream.}
    init_method_std: {kind: free, type: float, default: 0.02, min: 0, max: 1000, help: Standard deviation of the three plain normal methods before scaling.}
    hidden_dropout: {kind: training, type: float, default: 0.0, min: 0, max: 0.999, help: Dropout after the embedding and on each branch's output.}
    attention_dropout: {kind: training, type: float, default: 0.0, min: 0, max: 0.999, help: Dropout on attention probabilities.}
    lora.r: {kind: adapters, field: lora_r, type: int, default: 0, min: 0, max: 4096, help: "The rank of LoRA's adapters, which are then all that trains; 0 for none."}
    lora.alpha: {kind: adaptation, field: lora_alpha, type: float, above: 0, max: 1e6, help: An adapter's output is scaled by alpha / r. 2r if unset.}
    lora.dropout: {kind: training, field: lora_dropout, type: float, default: 0.0, min: 0, max: 0.999, help: Dropout on the adapters' inputs.}
    lora.targets: {kind: adapters, field: lora_targets, type: LoraTarget, shape: list, help: "The projections that get adapters, by transformers' names. If unset, all those of the blocks, fused as the base's class fuses them."}
    freeze: {kind: optimizer, type: text, shape: list, help: "Patterns for the names of tensors that do not train, such as layers.0.*"}
    frozen_precision: {kind: adaptation, type: FrozenPrecision, default: fp32, help: "What the blocks' frozen matrices are held in, if that is narrower than `precision`."}
    checkpoint_activations: {kind: free, type: bool, default: false, help: Recompute activations in the backward pass to save memory.}
    checkpoint_num_layers: {kind: free, type: int, default: 1, min: 1, max: 4096, help: Layers in each recomputed chunk.}

  optimizer:
    optimizer.type: {kind: optimizer, field: type, alias: optimizer_type, type: OptimizerType, default: Adam, help: Training needs an `optimizer` map.}
    optimizer.params.lr: {kind: schedule, field: lr, alias: lr, type: float, default: 0.001, min: 0, max: 1e30, help: Peak learning rate.}
    optimizer.params.betas: {kind: training, field: betas, type: float, shape: pair, default: [0.9, 0.999], min: 0, below: 1, help: "Decay of the first and second moments. For Lion, 0.9 and 0.99 if unset."}
    optimizer.params.eps: {kind: training, field: eps, type: float, default: 1.0e-8, min: 1e-30, max: 1, help: Added to the root of the second moment.}
    optimizer.params.adam_w_mode: {kind: training, field: adam_w_mode, type: bool, default: true, help: Decoupled weight decay; false adds it to the gradient (L2).}
    optimizer.params.momentum: {kind: optimizer, field: momentum, type: float, default: 0.0, min: 0, below: 1, help: "For SGD, and for Muon, where it is 0.95 if unset."}
    optimizer.params.nesterov: {kind: training, field: nesterov, type: bool, default: false, help: "For Muon, where it is true if unset."}
    optimizer.params.ns_steps: {kind: training, field: ns_steps, type: int, default: 5, min: 1, max: 99, help: "Muon's Newton-Schulz iterations."}
    weight_decay: {kind: training, type: float, default: 0.1, min: 0, max: 1e6, help: Applies to all but norms and biases.}
    gradient_clipping: {kind: training, type: float, default: 1.0, min: 0, max: 1e30, help: Largest norm of the whole gradient; 0 turns clipping off.}

  schedule:
    lr_decay_style: {kind: schedule, type: DecayStyle, default: linear, help: How the learning rate falls after the warm-up.}
    lr_decay_iters: {kind: schedule, type: int, min: 1, max: 1e12, help: "Steps that the schedule spans, warm-up included. Derived from train_iters if unset."}
    lr_decay_fraction: {kind: free, type: float, above: 0, max: 1, help: lr_decay_iters as a share of train_iters.}
    warmup: {kind: schedule, type: float, default: 0.01, min: 0, max: 1, help: The share of lr_decay_iters spent warming up.}
    warmup_steps: {kind: schedule, type: int, default: -1, min: -1, max: 1e12, help: "The warm-up in steps, in place of `warmup`; -1 leaves it to that."}
    wsd_decay_fraction: {kind: schedule, type: float, default: 0.2, min: 0, max: 1, help: The last share of lr_decay_iters over which wsd falls to min_lr.}
    min_lr: {kind: schedule, type: float, default: 0.0, min: 0, max: 1e30, help: The learning rate's floor after the warm-up.}
    override_lr_scheduler: {kind: free, type: bool, default: false, help: "On resume, the config's schedule wins."}
    use_checkpoint_lr_scheduler: {kind: free, type: bool, default: false, help: "On resume, the checkpoint's schedule wins."}

  training:
    seed: {kind: training, type: int, default: 1234, min: 1, max: 4294967295, help: "Decides initial weights, data order and dropout."}
    train_iters: {kind: training, type: int, min: 1, max: 1e12, help: "Optimizer steps. Reading data requires it, or train_epochs."}
    train_epochs: {kind: training, type: int, min: 1, max: 1e9, help: "Passes over the training data. train_iters is derived once the data is read."}
    train_batch_size: {kind: training, type: int, min: 1, max: 16777216, help: Samples in a step. Any two of the three batch keys give the third.}
    train_micro_batch_size_per_gpu: {kind: free, type: int, min: 1, max: 16777216, help: Samples in one forward and backward pass.}
    gradient_accumulation_steps: {kind: free, type: int, min: 1, max: 16777216, help: Micro-batches in a step; 1 unless the other two imply more.}
    rampup_batch_size: {kind: training, type: int, shape: list, min: 1, max: 1e15, help: "Megatron's three numbers: the first batch size, its increment, and the samples over which it reaches train_batch_size."}
    curriculum_learning.enabled: {kind: training, field: has_curriculum, type: bool, default: false, help: Cut the early steps' samples short.}
    curriculum_learning.curriculum_type: {kind: free, field: curriculum_type, type: CurriculumType, default: seqlen, help: What grows.}
    curriculum_learning.min_difficulty: {kind: training, field: min_difficulty, type: int, min: 1, max: 16777216, help: The first length.}
    curriculum_learning.max_difficulty: {kind: training, field: max_difficulty, type: int, min: 1, max: 16777216, help: The last length. seq_length if unset.}
    curriculum_learning.schedule_type: {kind: training, field: curriculum_schedule, type: CurriculumSchedule, default: fixed_linear, help: How it grows.}
    curriculum_learning.schedule_config.total_curriculum_step: {kind: training, field: total_curriculum_step, type: int, min: 1, max: 1e12, help: The step that reaches the last length.}
    curriculum_learning.schedule_config.difficulty_step: {kind: training, field: difficulty_step, type: int, default: 8, min: 1, max: 16777216, help: Lengths are multiples of this.}
    curriculum_learning.schedule_config.root_degree: {kind: training, field: root_degree, type: float, default: 2.0, above: 0, max: 1e3, help: For fixed_root.}
    curriculum_learning.schedule_config.difficulty: {kind: training, field: difficulties, type: int, shape: list, min: 1, max: 16777216, help: The lengths of fixed_discrete.}
    curriculum_learning.schedule_config.max_step: {kind: training, field: difficulty_ends, type: int, shape: list, min: 1, max: 1e12, help: The last step of each of those but the last.}
    base_shapes_file: {kind: free, type: text, help: "For muP, the shapes of the base model."}
    save_base_shapes: {kind: free, type: bool, default: false, help: "Write base_shapes_file for this model, and do not train."}
    coord_check: {kind: free, type: bool, default: false, help: "In place of training, record the size of the activations at several widths, with muP and without."}
    eval_interval: {kind: free, type: int, default: 1000, min: 1, max: 1e12, help: Steps between validations.}
    eval_iters: {kind: free, type: int, default: 100, min: 0, max: 1e9, help: Global batches in an evaluation; 0 turns validation and test off.}
    exit_duration_in_mins: {kind: free, type: float, above: 0, max: 1e9, help: "Save and exit with status 3 before a step that would end later than this after the start."}
    skip_iters: {kind: skips, type: text, shape: list, help: "Steps whose batches are not trained on, singly or in ranges: [700, 1200-1350]."}
    dpo_beta: {kind: training, type: float, default: 0.1, above: 0, max: 1e6, help: DPO's reward is this times the log-ratio to the reference model.}
    dpo_reference_free: {kind: training, type: bool, default: false, help: Takes the reference's log-probabilities as 0.}
    kto_beta: {kind: training, type: float, default: 0.1, above: 0, max: 1e6, help: KTO's reward is this times the log-ratio to the reference model.}
    kto_desirable_weight: {kind: training, type: float, default: 1.0, min: 0, max: 1e6, help: The weight of a desirable sample's loss.}
    kto_undesirable_weight: {kind: training, type: float, default: 1.0, min: 0, max: 1e6, help: The weight of an undesirable one's.}
    exit_interval: {kind: free, type: int, min: 1, max: 1e12, help: Save and stop at each multiple of this step.}

  data:
    data_path: {kind: training, type: text, help: "A dataset's prefix (without .bin or .idx), or else a file or folder to tokenize. `split` divides it."}
    split: {kind: training, type: text, default: "969, 30, 1", help: "Shares of data_path's documents for training, validation and test."}
    train_data_paths: {kind: training, type: text, shape: list, help: Datasets to blend for training. The three lists together replace data_path.}
    valid_data_paths: {kind: training, type: text, shape: list, help: Datasets to blend for validation.}
    test_data_paths: {kind: free, type: text, shape: list, help: Datasets to blend for the test.}
    train_data_weights: {kind: training, type: float, shape: list, min: 1e-15, max: 1e15, help: One weight a dataset. All 1 if unset.}
    valid_data_weights: {kind: training, type: float, shape: list, min: 1e-15, max: 1e15, help: One weight a dataset. All 1 if unset.}
    test_data_weights: {kind: free, type: float, shape: list, min: 1e-15, max: 1e15, help: One weight a dataset. All 1 if unset.}
    weight_by_num_documents: {kind: training, type: bool, default: false, help: "Replaces the weights with p^alpha * (1 - p), where p is a dataset's share of the documents."}
    weighted_sampler_alpha: {kind: training, type: float, default: 1.0, min: 0, max: 16, help: That alpha.}
    label_data_path: {kind: training, type: text, help: "A dataset with a label for each token of data_path. The loss leaves out negative ones (-100)."}
    train_label_data_paths: {kind: training, type: text, shape: list, help: One such dataset for each of train_data_paths.}
    valid_label_data_paths: {kind: training, type: text, shape: list, help: One such dataset for each of valid_data_paths.}
    test_label_data_paths: {kind: free, type: text, shape: list, help: One such dataset for each of test_data_paths.}
    pos_train_data_paths: {kind: training, type: text, shape: list, help: "Datasets of chosen sequences for training."}
    pos_train_label_data_paths: {kind: training, type: text, shape: list, help: Their labels.}
    pos_valid_data_paths: {kind: training, type: text, shape: list, help: "Datasets of chosen sequences for validation."}
    pos_valid_label_data_paths: {kind: training, type: text, shape: list, help: Their labels.}
    pos_test_data_paths: {kind: free, type: text, shape: list, help: "Datasets of chosen sequences for the test."}
    pos_test_label_data_paths: {kind: free, type: text, shape: list, help: Their labels.}
    neg_train_data_paths: {kind: training, type: text, shape: list, help: "Datasets of rejected sequences for training."}
    neg_train_label_data_paths: {kind: training, type: text, shape: list, help: Their labels.}
    neg_valid_data_paths: {kind: training, type: text, shape: list, help: "Datasets of rejected sequences for validation."}
    neg_valid_label_data_paths: {kind: training, type: text, shape: list, help: Their labels.}
    neg_test_data_paths: {kind: free, type: text, shape: list, help: "Datasets of rejected sequences for the test."}
    neg_test_label_data_paths: {kind: free, type: text, shape: list, help: Their labels.}
    train_reward_data_paths: {kind: training, type: text, shape: list, help: "For KTO, a dataset for each of train_data_paths: a positive value marks a desirable document."}
    valid_reward_data_paths: {kind: training, type: text, shape: list, help: "For KTO, a dataset for each of valid_data_paths: a positive value marks a desirable document."}
    test_reward_data_paths: {kind: free, type: text, shape: list, help: "For KTO, a dataset for each of test_data_paths: a positive value marks a desirable document."}
    precompute_model_name: {kind: training, type: text, help: "Reads the reference's log-probabilities from GPT-NeoX's datasets PREFIX_NAME."}
    dataset_impl: {kind: free, type: DatasetImpl, default: gpt2, help: "Need not be set: train_impl says whether samples are pairs."}
    eod_mask_loss: {kind: training, type: bool, default: false, help: The loss leaves out the token that follows the end of a document.}
    pack_impl: {kind: training, type: PackImpl, default: packed, help: "A sample is a stretch of joined documents, as many whole ones as fit in turn, one, or whole ones chosen to fill it."}
    shuffle: {kind: training, type: bool, default: true, help: "false takes the samples in their stored order, as for Pythia's pre-shuffled data."}
    allow_chopped: {kind: training, type: bool, default: true, help: "Unless packed: cut a document that is longer than a sample. false leaves it out."}
    fit_seq_length: {kind: training, type: bool, default: false, help: "Lower seq_length to the least multiple of 128 that holds the longest document."}
    jsonl_key: {kind: training, type: text, default: text, help: "The field that has the text, in the records of raw data."}
    dataset_config: {kind: training, type: text, help: "Which config to read, of a Hugging Face dataset whose README.md has several."}
    skip_bad_data: {kind: training, type: bool, default: false, help: "Go on past bad lines, bytes and archives in raw data, and count them."}
    use_data_cache: {kind: free, type: bool, default: true, help: "Keep the samples' order on disk, where that is possible. Raw data needs it."}
    data_cache_path: {kind: free, type: text, help: "The folder for that, and for raw data's tokens. If unset, neox-cache beside the data, which keeps only large orders."}

  tokenizer:
    tokenizer_type: {kind: tokenizer, type: TokenizerType, default: GPT2BPETokenizer, help: The tokenizer that made the data.}
    vocab_file: {kind: free, type: text, help: "By type: a vocab.json, a tokenizer.json, a .model or a rank file; or a Hugging Face folder, or hf:OWNER/NAME."}
    merge_file: {kind: free, type: text, help: The merges.txt that goes with a vocab.json.}
    chat_template: {kind: training, type: text, help: "A Jinja file, in place of the tokenizer's chat template. Checkpoints and exports carry it."}

  precision:
    precision: {kind: free, type: Precision, help: Derived from the next two keys if unset. A CPU that lacks it computes in fp32.}
    te_fp8_mha: {kind: free, type: bool, default: false, help: "GPT-NeoX's way to say `precision: fp8`."}
    te_fp8_format: {kind: free, type: Fp8Format, default: hybrid, help: "hybrid has E4M3 for weights and activations, and E5M2 for gradients."}
    te_fp8_wgrad: {kind: free, type: bool, default: true, help: "false keeps the weights' gradients out of FP8."}
    te_fp8_margin: {kind: free, type: int, default: 0, min: 0, max: 16, help: Each FP8 scale is divided by 2 to this power.}
    bf16.enabled: {kind: free, field: bf16_enabled, type: bool, default: false, help: "Another way to say `precision: bfloat16`."}
    fp16.enabled: {kind: free, field: fp16_enabled, type: bool, default: false, help: "Another way to say `precision: fp16`."}
    fp16.loss_scale: {kind: free, field: loss_scale, type: float, default: 0.0, min: 0, max: 1e30, help: A fixed loss scale for fp16; 0 is dynamic.}
    fp16.initial_scale_power: {kind: free, field: initial_scale_power, type: int, default: 16, min: 0, max: 62, help: The dynamic scale starts at 2 to this power.}
    fp16.loss_scale_window: {kind: free, field: loss_scale_window, type: int, default: 1000, min: 1, max: 1e12, help: Steps without overflow before the scale doubles.}
    fp16.hysteresis: {kind: free, field: hysteresis, type: int, default: 2, min: 1, max: 1e6, help: Overflows before the scale halves.}
    fp16.min_loss_scale: {kind: free, field: min_loss_scale, type: float, default: 1.0, min: 1e-30, max: 1e30, help: The dynamic scale's floor.}

  hardware:
    device: {kind: free, type: DeviceChoice, default: auto, help: auto is a GPU if there is one.}
    deterministic: {kind: free, type: bool, default: true, help: "On a GPU, false allows cuDNN's faster attention backward pass; runs then no longer repeat bit for bit."}
    cudnn_attention: {kind: free, type: bool, default: true, help: "On a GPU, false uses our own attention kernel, which is slower."}
    cuda_graphs: {kind: free, type: bool, default: false, help: "On a GPU, record a micro-batch once and replay it, which helps small ones."}

  parallel:
    num_gpus: {kind: free, type: int, min: 1, max: 65536, help: "Ranks on each machine, on CPUs too."}
    global_num_gpus: {kind: free, type: int, min: 1, max: 65536, help: "Ranks in all. If unset: the launcher's, the hosts' slots, num_gpus, the GPUs here, or as many as the next keys need."}
    pipe_parallel_size: {kind: free, type: int, default: 0, min: 0, max: 4096, help: Pipeline stages; 0 means 1.}
    virtual_pipe_size: {kind: free, type: int, default: 1, min: 1, max: 4096, help: Model chunks on each pipeline stage; above 1 the schedule is interleaved.}
    zero_bubble: {kind: free, type: bool, default: false, help: "Pipeline stages put off their weights' gradients until they would be idle (ZB-H1)."}
    model_parallel_size: {kind: free, type: int, default: 1, min: 1, max: 4096, help: Ranks that share each layer's tensors.}
    context_parallel_size: {kind: free, type: int, default: 1, min: 1, max: 4096, help: Ranks that share each sequence.}
    moe_expert_parallel_size: {kind: free, type: int, default: 1, min: 1, max: 1024, help: "Neighbouring data-parallel ranks that share out each layer's experts."}
    layout_invariant: {kind: training, type: bool, default: false, help: "Add gradients up in an order that gives the same bits on any number of data and pipeline ranks, at any ZeRO stage."}
    distributed_timeout: {kind: free, type: float, default: 1800.0, min: 0.1, max: 1e9, help: Seconds that a rank waits for another before the job ends.}
    sequence_parallel: {kind: free, type: bool, default: false, help: Tensor-parallel ranks also divide the residual stream by token.}
    communication_data_type: {kind: training, type: Precision, default: fp32, help: "What data-parallel ranks reduce their gradients in; not fp8. 16 bits halve that traffic, and round every sum."}
    zero_optimization.stage: {kind: free, field: zero_stage, alias: zero_stage, type: int, default: 0, min: 0, max: 3, help: "What data-parallel ranks divide: from 1 the optimizer's state, from 2 gradients, at 3 weights."}
    zero_optimization.max_live_gradients: {kind: free, field: max_live_gradients, type: int, default: 100000000, min: 0, max: 1e18, help: "From stage 2, a model that trains at most this many parameters keeps its whole gradient from one micro-batch to the next, and reduces it once a step."}
    zero_optimization.stage3_max_live_parameters: {kind: free, field: max_live_parameters, type: int, default: 1000000000, min: 0, max: 1e18, help: "At stage 3, a model of at most this many parameters keeps its gathered weights from one micro-batch to the next, if memory allows."}
    zero_optimization.stage3_max_reuse_distance: {kind: free, field: max_reuse_distance, type: int, default: 1000000000, min: 0, max: 1e18, help: "It keeps them only if a micro-batch reads at most this many, which is twice the model's."}
    zero_optimization.mics_shard_size: {kind: free, field: mics_shard_size, type: int, default: -1, min: -1, max: 65536, help: "Hybrid sharding: ZeRO divides within groups of this many data-parallel ranks. -1 is all of them."}
    zero_optimization.cpu_offload: {kind: free, field: cpu_offload, type: bool, default: false, help: Keep the optimizer's state in host memory instead of on the GPU.}
    zero_optimization.offload_optimizer.device: {kind: free, field: offload_device, type: OffloadDevice, default: none, help: cpu is another way to say cpu_offload.}

  launch:
    launcher: {kind: free, type: LauncherKind, default: pdsh, help: "What starts the ranks. pdsh means ssh, and is carried out by Open MPI's mpirun."}
    launcher_args: {kind: free, type: text, shape: list, help: "More arguments for the launcher, one word an item."}
    hostfile: {kind: free, type: text, help: "A file with a line `HOST slots=N` for each machine."}
    include: {kind: free, type: text, help: "The only hosts and slots to use, as in `a@b:0,2`."}
    exclude: {kind: free, type: text, help: "Hosts and slots to leave out, written the same way."}
    num_nodes: {kind: free, type: int, default: -1, min: -1, max: 8192, help: Use the first so many hosts; -1 is all.}
    deepspeed_mpi: {kind: free, type: bool, default: false, help: "Makes openmpi the default launcher. Inside mpirun, neox joins the job with or without it."}
    deepspeed_slurm: {kind: free, type: bool, default: false, help: "Take the hosts from Slurm's environment, and make slurm the default launcher."}
    deepspeed_jsrun: {kind: free, type: bool, default: false, help: "Take the hosts from LSF's environment, and make jsrun the default launcher."}
    max_restarts: {kind: free, type: int, default: 0, min: 0, max: 1e6, help: How often a job that lost a rank starts itself again from its last checkpoint.}
    account: {kind: free, type: text, help: For srun's --account.}
    comment: {kind: free, type: text, help: For srun's --comment.}

  checkpoint:
    save: {kind: free, type: text, help: The folder that checkpoints go in.}
    load: {kind: free, type: text, help: "The model to start from: a checkpoint, a Hugging Face folder or hf:OWNER/NAME."}
    lora_base: {kind: free, type: text, help: "Where the base of loaded adapters is, if not where they say."}
    checkpoint_factor: {kind: free, alias: save_interval, type: float, min: 1, max: 1e12, help: Save at multiples of this step (or at its powers).}
    checkpoint_scale: {kind: free, type: CheckpointScale, default: linear, help: linear for multiples; log for powers.}
    extra_save_iters: {kind: free, type: int, shape: list, min: 0, max: 1e12, help: More steps to save at; 0 is before the first.}
    keep_last_n_checkpoints: {kind: free, type: int, min: 1, max: 1e12, help: Delete older checkpoints but for extra_save_iters.}
    async_save: {kind: free, type: bool, default: true, help: "Write checkpoints in the background, from a copy in host memory."}
    finetune: {kind: free, type: bool, default: false, help: Load only the weights and start at step 0.}
    no_load_optim: {kind: free, type: bool, default: false, help: Load without the optimizer's state.}
    iteration: {kind: free, type: int, default: -1, min: -1, max: 1e12, help: The step to load; -1 is the latest.}
    gpt_neox_qkv_layout: {kind: free, type: QkvLayout, default: unknown, help: "For a grouped-query checkpoint of GPT-NeoX's: per_head if it was saved by code from before 14 November 2024, or else stacked."}

  inference:
    text_gen_type: {kind: free, type: GenerationMode, default: unconditional, help: Where `neox generate` gets its prompts. input-file if only sample_input_file is set.}
    maximum_tokens: {kind: free, type: int, default: 64, min: 1, max: 16777216, help: The most new tokens in a sample. With its prompt it never exceeds seq_length if the model has attention.}
    temperature: {kind: free, type: float, default: 0.0, min: 0, max: 1e6, help: "Divides the logits. If it and the next two are all 0, the likeliest token is taken."}
    top_k: {kind: free, type: int, default: 0, min: 0, max: 16777216, help: Draw only from this many of the likeliest tokens; 0 for all.}
    top_p: {kind: free, type: float, default: 0.0, min: 0, max: 1, help: Draw only from the fewest likeliest tokens whose probability exceeds this; 0 for all.}
    num_samples: {kind: free, type: int, default: 1, min: 1, max: 1000000, help: "Unconditional samples, or samples of each `--prompt`."}
    sample_input_file: {kind: free, type: text, help: A text file of prompts.}
    prompt_end: {kind: free, type: text, help: "What ends a prompt, in that file or at the keyboard. A newline if unset."}
    sample_output_file: {kind: free, type: text, default: samples.txt, help: "Where samples go, as JSON lines. With `--prompt` or interactively, only if it is set."}
    return_logits: {kind: free, type: bool, default: false, help: Add the logits of every draw to that file.}
    recompute: {kind: free, type: bool, default: false, help: Read the whole text again for each token instead of caching keys and values.}
    inference_batch_size: {kind: free, type: int, default: 16, min: 1, max: 4096, help: Samples or questions under way at once on each data-parallel rank.}
    eval_tasks: {kind: free, type: text, shape: list, help: JSON Lines files of questions for `neox eval`.}
    eval_text: {kind: free, type: text, shape: list, help: "Corpora of which `neox eval` scores every token once."}
    eval_results_prefix: {kind: free, type: text, help: Goes before the name of the file that `neox eval` writes its results to.}

  logging:
    log_dir: {kind: free, type: text, help: The folder that metrics.jsonl goes in.}
    log_interval: {kind: free, type: int, default: 100, min: 1, max: 1e12, help: Steps between progress lines.}
    tensorboard_dir: {kind: free, type: text, help: The folder that TensorBoard's event files go in.}
    use_wandb: {kind: free, type: bool, default: false, help: "Stream the metrics to Weights & Biases, through its Python package."}
    wandb_project: {kind: free, type: text, default: neox, help: The project there.}
    wandb_team: {kind: free, type: text, help: The team there.}
    wandb_group: {kind: free, type: text, help: The group of runs there.}
    wandb_run_name: {kind: free, type: text, help: The run's name there.}
    wandb_host: {kind: free, type: text, help: "The server, if not the package's own choice."}
    log_param_norm: {kind: free, type: bool, default: false, help: "At every step, each tensor's norm."}
    log_grad_norm: {kind: free, type: bool, default: false, help: "At every step, the norm of each tensor's gradient."}
    log_optimizer_states: {kind: free, type: bool, default: false, help: "At every step, the norms of each tensor's moments."}
    log_gradient_noise_scale: {kind: free, type: bool, default: false, help: Estimate the gradient noise scale.}
    gradient_noise_scale_n_batches: {kind: free, type: int, default: 5, min: 2, max: 1e6, help: The steps behind each estimate.}
    peak_theoretical_tflops: {kind: free, type: float, above: 0, max: 1e9, help: "One rank's peak TFLOP/s, for the utilization (MFU). Common data-centre GPUs' are known."}
    wall_clock_breakdown: {kind: free, type: bool, default: false, help: "With each progress line, that step's time by phase."}
    profile: {kind: free, type: bool, default: false, help: "Write a Chrome trace of all ranks, in log_dir."}
    profile_step_start: {kind: free, type: int, default: 10, min: 0, max: 1e12, help: The first step in the trace.}
    profile_step_stop: {kind: free, type: int, default: 12, min: 0, max: 1e12, help: The last step in the trace.}
    time_operations: {kind: free, type: bool, default: false, help: "End with a table of time by operation. It waits for each one, which slows a GPU."}

# Accepted with any value, and named in one notice. The reason, then its keys.
no_effect:
  Log-probabilities are always summed in fp32 or wider: [dpo_fp32, kto_fp32]
  The back end chooses its own kernels:
    [scaled_upper_triang_masked_softmax_fusion, scaled_masked_softmax_fusion, rope_fusion,
     layernorm_fusion, rmsnorm_fusion, bias_dropout_fusion, use_flashattn_swiglu, onnx_safe,
     fused_kernels_build_path, attention_softmax_in_fp32,
     fp16_lm_cross_entropy, rotary_save_freqs_buffer, use_cpu_initialization, te_columnparallel,
     te_rowparallel]
  They tune DeepSpeed:
    [zero_optimization.allgather_partitions, zero_optimization.allgather_bucket_size,
     zero_optimization.overlap_comm, zero_optimization.reduce_scatter,
     zero_optimization.reduce_bucket_size, zero_optimization.contiguous_gradients,
     zero_optimization.offload_optimizer.pin_memory, zero_optimization.load_from_fp32_weights, fp16.auto_cast,
     data_types, fp32_allreduce, prescale_gradients,
     gradient_predivide_factor, sparse_gradients, activation_checkpointing, partition_activations,
     contiguous_checkpointing, checkpoint_in_cpu, synchronize_each_layer, checkpoint,
     deepspeed_extra_args, steps_per_print, dump_state, flops_profiler,
     comms_logger, csv_monitor, compile, graph_harvesting, hybrid_engine, timers, log_level,
     disable_python_gc, deterministic_mode, managed_gradient_accumulation, dataloader_drop_last,
     vocabulary_size, data_parallel_size, use_data_before_expert_parallelism, nebula,
     datastates_ckpt, bf16.check_grad_overflow, bf16.check_overflow]
  They choose among implementations of one optimizer:
    [optimizer.legacy_fusion, optimizer.params.torch_adam, optimizer.params.set_grad_none,
     optimizer.params.fused, optimizer.params.foreach, optimizer.params.capturable,
     optimizer.params.differentiable]
  They tune ZeRO 3, or DeepSpeed's own machinery:
    [zero_optimization.stage3_prefetch_bucket_size, zero_optimization.stage3_param_persistence_threshold,
     zero_optimization.stage3_model_persistence_threshold,
     zero_optimization.stage3_module_granularity_threshold,
     zero_optimization.stage3_use_all_reduce_for_fetch_params,
     zero_optimization.stage3_gather_16bit_weights_on_model_save,
     zero_optimization.stage3_gather_fp16_weights_on_model_save,
     zero_optimization.stage3_allgather_sequential, zero_optimization.allgather_sequential,
     zero_optimization.prefetch_bucket_size, zero_optimization.param_persistence_threshold,
     zero_optimization.model_persistence_threshold, zero_optimization.module_granularity_threshold,
     zero_optimization.use_all_reduce_for_fetch_params, zero_optimization.compute_grad_norm,
     zero_optimization.retain_gpu_grad_partition_until_step, zero_optimization.parameter_alignment,
     zero_optimization.log_trace_cache_warnings, zero_optimization.enable_sanity_checks,
     zero_optimization.save_muon_momentum_buffer_in_memory, zero_optimization.leaf_module,
     zero_optimization.reflow, zero_optimization.offload_optimizer.super_offload,
     zero_optimization.offload_optimizer.cpuadam_cores_perc,
     zero_optimization.gather_16bit_weights_on_model_save, zero_optimization.sub_group_size,
     zero_optimization.round_robin_gradients, zero_optimization.use_multi_rank_bucket_allreduce,
     zero_optimization.ignore_unused_parameters, zero_optimization.elastic_checkpoint,
     zero_optimization.legacy_stage1, zero_optimization.zero_hpz_partition_size,
     zero_optimization.mics_hierarchical_params_gather, zero_optimization.memory_efficient_linear,
     zero_optimization.pipeline_loading_checkpoint, zero_optimization.override_module_apply,
     zero_optimization.cpu_offload_use_pin_memory, zero_optimization.offload_optimizer.nvme_path,
     zero_optimization.offload_optimizer.buffer_count, zero_optimization.offload_optimizer.fast_init,
     zero_optimization.offload_optimizer.pipeline_read, zero_optimization.offload_optimizer.ratio,
     zero_optimization.offload_optimizer.pipeline_write, zero_allow_untested_optimizer,
     zero_force_ds_cpu_optimizer, fp16.consecutive_hysteresis,
     bf16.immediate_grad_update, bf16.auto_cast, aio, pipeline, disable_allgather, memory_breakdown,
     seq_parallel_communication_data_type, deepspeed, deepspeed_activation_checkpointing, comet]
  They work with stage3_ before their names:
    [zero_optimization.max_live_parameters, zero_optimization.max_reuse_distance]
  Only the optimizer's state is offloaded, never the weights:
    [zero_optimization.offload_param, zero_optimization.cpu_offload_param]
  neox arranges and starts its ranks itself:
    [distributed_backend, force_multi, master_addr, master_port, no_ssh_check,
     detect_nvlink_pairs, lazy_mpu_init, pipe_partition_method, use_shared_fs]
  Data is always memory-mapped: [data_impl, num_workers, mmap_warmup]
  There is no random state to save, and checkpoints carry checksums:
    [no_load_rng, no_save_rng, checkpoint_validation_with_forward_pass]
  Rank 0 speaks to Weights & Biases for the whole job, under `use_wandb`:
    [wandb, wandb_init_all_ranks]
  Mamba's scan is always fused, with its state in fp32:
    [mamba_selective_scan_fusion, mamba_causal_conv_fusion, mamba_inner_func_fusion,
     mamba_selective_fp32_params]
  Experts drop no token, route in fp32, and are laid out as every tensor is:
    [moe_lbl_in_fp32, use_tutel, moe_train_capacity_factor, moe_eval_capacity_factor,
     moe_min_capacity, moe_token_dropping, create_moe_param_group, enable_expert_tensor_parallelism]
  DeepSpeed's residual MLP is not built, though a shared expert is: [moe_use_residual]
  FP8 scales each tensor by its own largest value, and needs no history:
    [te_fp8_amax_history_len, te_fp8_amax_compute_algo]
  muP needs only the base's width: [mup_width_scale]
  Metrics go to `log_dir` and `tensorboard_dir` only:
    [tensorboard, use_comet, comet_workspace, comet_project, comet_experiment_name, comet_tags,
     comet_others]
  These are not measured:
    [log_grad_pct_zeros, char_level_ppl, profile_backward, memory_profiling, memory_profiling_path]
  The sum of the gradients stays on the device: [gradient_noise_scale_cpu_offload]
  They tune a feature that is refused when switched on:
    [gmlp_attn_dim, s3_chunk_size, dim_att, head_size, ffn_dim, kl_impl, kl_div_beta, fp32_reinforce,
     reinforce_leave_one_out, online_dataserver_ips, online_dataserver_ports, weight_server_port,
     rwkv_fla, autotuning_run, eigenvalue, optimizer.params.freeze_step,
     optimizer.params.cuda_aware, optimizer.params.comm_backend_name]
  GPT-NeoX does not read them either:
    [use_bias_in_norms, no_save_optim, num_unique_layers, param_sharing_style, short_seq_prob,
     hysteresis, loss_scale, loss_scale_window, min_scale, deepscale, deepscale_config,
     adlr_autoresume, adlr_autoresume_interval, fp16.fp16, fp16.type, bf16.bf16, bf16.loss_scale,
     bf16.loss_scale_window, bf16.initial_scale_power, bf16.hysteresis, bf16.min_loss_scale, gas,
     sparsity_config.attention, sparsity_config.horizontal_global_attention,
     attention_type, decay_lr_to, warmup_iters, moe_glu]
  GPT-NeoX fills them in itself:
    [clip_grad, batch_size, rank, local_rank, world_size, is_pipe_parallel, dynamic_loss_scale,
     zero_reduce_scatter, zero_contiguous_gradients, zero_reduce_bucket_size,
     zero_allgather_bucket_size, do_train, do_valid, do_test, config_files, user_script, git_hash,
     save_iters, curriculum_seqlen, comet_experiment]

# Refused unless null, false, empty or a map in which no `enabled` is true. The feature, then its
# keys, each with any other values that leave it off. The name of a key stands for that key's value.
# Where `true` leaves it off, false is refused.
unsupported:
  DeepSpeed's sparse attention: {sparse_attention: []}
  a row-parallel output layer: {output_layer_parallelism: [column]}
  DeepSpeed's own expert parallelism (use moe_expert_parallel_size): {expert_parallel: []}
  soft-prompt tuning: {soft_prompt_tuning: []}
  8-bit Adam: {use_bnb_optimizer: []}
  DeepSpeed's data efficiency library (use curriculum_learning): {data_efficiency: []}
  serving weights for online training: {serve_model_weights: []}
  uploading checkpoints: {s3_path: []}
  this DeepSpeed feature:
    {scheduler: [], amp: [], autotuning: [], elasticity: [], compression_training: [],
     torch_autocast: [], tensor_parallel: [], zero_optimization.zero_quantized_weights: [],
     zero_optimization.zero_quantized_nontrainable_weights: [],
     zero_optimization.zero_quantized_gradients: [], zero_optimization.zeropp_loco_param: [],
     zero_optimization.zenflow: [], progressive_layer_drop: [], quantization: [],
     quantize_training: [], weight_quantization: []}
  DeepSpeed's sequence parallelism (use context_parallel_size): {sequence_parallel_size: [1]}
  summing the replicas' gradients: {gradient_allreduce_op: [mean]}
  keeping the optimizer's state in 16 bits:
    {fp16.fp16_master_weights_and_grads: [], bf16.bf16_master_weights_and_grads: [],
     bf16.bf16_optimizer_states: [], optimizer.params.fp32_optimizer_states: [true]}
  AMSGrad: {optimizer.params.amsgrad: []}
  Adam without bias correction: {optimizer.params.bias_correction: [true]}
  this variant of SGD: {optimizer.params.dampening: [0]}
  gradient ascent: {optimizer.params.maximize: []}
  clipping in the optimizer (use gradient_clipping): {optimizer.params.max_grad_norm: [0]}
