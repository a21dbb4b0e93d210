//go:build heavy

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts/userdirs"
)

func TestOllamaUnderLoad(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("Modelfile", "FROM "+d.tinyModel("m.gguf"))
	d = d.with("PATH="+strings.Join(userdirs.ToolDirs("ollama"), ":")+":"+os.Getenv("PATH"), "HOME="+d.dir, "OLLAMA_NO_CLOUD=1", "OLLAMA_HOST=127.0.0.1:18474")
	d.shell("ollama serve >/dev/null 2>&1 & trap 'kill $!' EXIT; until ollama list; do sleep 0.1; done; ollama create tiny -f Modelfile 2>&1")
	d.write("s.yaml", `{runner: server, rounds: 1, command: [ollama, serve], env: {OLLAMA_HOST: "127.0.0.1:{port}"}, model: tiny, tests: [pp32+tg8], matrix: {users: [1, 2], requests: 4, allow_short: on}}`)
	t.Log(d.run(0, "run", "s.yaml").says("10 ok").stdout.String())
}
