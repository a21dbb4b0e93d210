runner: server
rounds: 1
model: {shape: tiny}
tests: [pp16+tg4]
matrix: {quant: Q8_0, users: [1, 2], requests: 4, n_threads: 1}
slo: {ttft_p99_ms: 2000}
