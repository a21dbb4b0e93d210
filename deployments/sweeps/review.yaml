# Builds llama.cpp from git, for: benchd ab review.yaml build=master build=my-branch
name: review
repository:
  path: ../llama.cpp
  # A job of nvcc can take gigabytes, so raise -j only as far as the memory goes.
  build: |
    cmake -B build -DGGML_CUDA=ON -DCMAKE_BUILD_TYPE=Release
    cmake --build build -j 4 --target llama-bench llama-quantize
  makes: build/bin/llama-bench
model: {shape: Llama-3.2-1B}
tests: [pp512, tg64, tg64@d4096]
matrix:
  quant: Q4_K_M
  flash_attn: [off, on]
  repetitions: 3
