# Each compiled tile of flash_hopper beside cuDNN, to show whether "auto" picks the best.
name: attention-tiles
runner: cuda
rounds: 1
timeout: 60s
quiet: {wait: 3s, retries: 0}
builds: {builtin: builtin, pytorch: torch}
matrix:
  attention: [flash_hopper, cudnn]
  phase: prefill
  batch: 2
  heads: 32
  kv_heads: 8
  kv_len: 8192
  head_dim: [64, 128]
  causal: [on, off]
  block_q: [auto, 128, 192]
  block_kv: [auto, 128, 176]
  stages: [auto, 2, 3]
exclude:
  - {attention: flash_hopper, build: pytorch}
  - {attention: cudnn, build: builtin}
  - {attention: cudnn, block_q: [128, 192]}
  - {attention: cudnn, block_kv: [128, 176]}
  - {attention: cudnn, stages: [2, 3]}
  - {attention: flash_hopper, block_q: auto}
  - {attention: flash_hopper, block_kv: auto}
  - {attention: flash_hopper, stages: auto}
  - {head_dim: 64, stages: 2}
  - {head_dim: 64, block_kv: 176}
  - {head_dim: 128, block_q: 192}
  - {block_kv: 176, stages: 3}
