# The cells that the goals are judged on. They run first, in case time runs out.
name: attention-goals
runner: cuda
rounds: 1
timeout: 60s
quiet: {wait: 3s, retries: 0}
builds: {builtin: builtin, pytorch: torch}
matrix:
  attention: [flash_hopper, cudnn, flash, paged]
  phase: [prefill, decode]
  batch: [2, 32]
  heads: 32
  kv_heads: 8
  head_dim: 128
  kv_len: [2048, 4096, 8192, 16384]
  block_q: auto
exclude:
  - {attention: [flash_hopper, paged], build: pytorch}
  - {attention: cudnn, build: builtin}
  - {attention: [flash_hopper, cudnn, flash], phase: decode}
  - {phase: prefill, batch: 32}
  - {phase: prefill, kv_len: 2048}
  - {attention: paged, phase: prefill}
  - {attention: paged, batch: 2}
  - {attention: paged, kv_len: [4096, 8192, 16384]}
