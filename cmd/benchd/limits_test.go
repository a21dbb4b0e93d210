package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// capped runs benchd with 1 GB of data and 20 seconds of processor time.
func (d *desk) capped(status int, arguments string) *running {
	d.t.Helper()
	return d.spawn("sh", "-c", "ulimit -d 1048576; ulimit -t 20; exec benchd "+arguments).wait(status)
}

func TestInputPastTheLimitsIsRefusedWithLittleMemoryAndTime(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const command = "runner: command\ncommand: [a]\n"
	billion, aliases := command+"matrix:\n", command+"devices:\n- &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 9 {
		billion += fmt.Sprintf("  key%d: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n", i)
		aliases += fmt.Sprintf("- &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	d.write("billion.yaml", billion)
	d.write("aliases.yaml", aliases)
	d.write("nested.yaml", "matrix: "+strings.Repeat("[", 500_000))
	d.write("nested.json", strings.Repeat(`{"a": [`, 2_000_000))
	d.write("flood.yaml", "runner: command\nrounds: 1\ncommand: [cat, huge.txt]\n")
	// The file is sparse, so its 10 GB take no room.
	if err := os.Truncate(d.write("huge.txt", `{"value": 1, "note": "`+strings.Repeat("x", 100_000)), 10<<30); err != nil {
		t.Fatal(err)
	}

	d.capped(2, "plan billion.yaml").says("billion.yaml:3", "more than 10000 cells")
	d.capped(2, "plan aliases.yaml").says("aliases.yaml:")
	d.capped(2, "plan nested.yaml").says("nested.yaml:1")
	d.capped(2, "plan huge.txt").says("at most 1048576 bytes")
	d.capped(2, "import nested.json").says("nested.json")
	d.capped(2, "import huge.txt").says("huge.txt:1", "longer than")
	d.spawn("sh", "-c", `ulimit -d 1048576; ulimit -t 20; tr '\0' x <huge.txt | benchd import -`).wait(2).says("stdin:1", "longer than")
	d.capped(2, "db restore huge.txt").says("not a file that")
	d.capped(2, "fit --vram 8 "+filepath.Join(d.dir, "huge.txt")).says("GGUF")
	d.capped(1, "run flood.yaml").says("failed")
	d.expect("select status, length(stdout) < 3e7 from receipts join outputs using (id)", "failed,true")
}
