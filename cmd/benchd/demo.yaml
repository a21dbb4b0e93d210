# The sweep of "benchd demo", which writes this file anew each time. Copy it to make your own.
name: demo
devices: cpu
rounds: 5
model: {shape: tiny} # random weights, so there is nothing to download
tests: [pp32, tg8]
matrix:
  quant: [Q8_0, Q4_K_M, Q4_0]
  flash_attn: [off, on]
  n_threads: 1
  repetitions: 2
