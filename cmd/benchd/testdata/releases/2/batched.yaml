runner: batched-bench
rounds: 1
model: {shape: tiny}
tests: [pp8+tg4]
matrix: {quant: Q8_0, batch: [1, 2], n_threads: 1}
