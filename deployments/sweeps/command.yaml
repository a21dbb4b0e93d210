# Any program that prints its result. This one times gzip, and runs as it is.
name: gzip
runner: command
devices: cpu
command:
  - sh
  - -c
  - |
    start=$(date +%s%N)
    seq 300000 | gzip -"$1" >/dev/null
    echo "{\"metric\": \"time_us\", \"better\": \"lower\", \"value\": $((($(date +%s%N) - start) / 1000))}"
  - sh
  - "{level}"
matrix:
  level: [1, 9]
