rounds: 1
model: {shape: tiny}
tests: [tg4@d0-32+16]
alerts: {resident: true}
matrix:
  quant: Q8_0
  repetitions: 1
  n_threads: 1-1
  type_k,type_v: [f16]
