runner: command
command: [sh, -c, 'echo "{\"value\": $((100 - ($0 - 3) * ($0 - 3)))}"', "{size}"]
matrix: {size: [1, 3, 5]}
