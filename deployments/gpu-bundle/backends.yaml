# Each backend beside PyTorch's. This is attention.yaml, cut to what fits in a few minutes.
name: attention-backends
runner: cuda
rounds: 1
timeout: 60s
quiet: {wait: 3s, retries: 0}
builds: {builtin: builtin, pytorch: torch}
matrix:
  shape: Llama-3.2-1B
  attention: [math, mem_efficient, flash, paged, cudnn]
  phase: [prefill, decode]
  kv_len: [512, 2048]
  batch: 4
  block_q: [64, 128]
exclude:
  - {block_q: 128, build: pytorch}
  - {block_q: 128, phase: decode}
  - {block_q: 128, attention: math}
  - {attention: paged, phase: prefill}
  - {attention: paged, build: pytorch}
  - {attention: cudnn, build: builtin}
