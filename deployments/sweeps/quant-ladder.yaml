# Nine quantizations of one model, on GPU 1 as nvidia-smi numbers them.
name: quant-ladder
devices: [1]
timeout: 900s
model: models/K2-{quant}.gguf
tests: [pp256, tg64]
matrix:
  quant: [Q8_0, Q6_K, Q5_K_M, Q4_K_M, Q3_K_M, Q2_K, IQ2_XS, IQ1_M, Q1_0]
  repetitions: 3
  n_batch: 512
  n_ubatch: 512
  n_threads: 64
  n_gpu_layers: 99
