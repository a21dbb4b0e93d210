package main

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/localdb"
)

// withPrivateDatabase gives the desk an empty home and no URL.
func (d *desk) withPrivateDatabase() (_ *desk, home string) {
	d.t.Helper()
	home = d.t.TempDir()
	d = d.with("BENCHD_DB", "BENCHD_HOME="+home)
	installation, err := localdb.In(home).Installation()
	if err != nil {
		d.t.Fatal(err)
	}
	d = d.with("PSQL=" + filepath.Join(installation.BinDir, "psql"))
	d.t.Cleanup(func() { d.run(0, "db", "stop") })
	return d, home
}

func TestDemoFromAnEmptyHome(t *testing.T) {
	t.Parallel()
	d, home := newDesk(t).with("GOMAXPROCS=1").withPrivateDatabase()
	d.run(0, "doctor").says("starts when it is needed", "llama-bench")
	demo := d.run(0, "demo").says("60 receipts (60 ok)", "quant=Q4_K_M against quant=Q8_0: ", "flash_attn=on against flash_attn=off: ")

	var inPsql []receipts.Comparison
	answer := d.shell(`"$PSQL" "$(benchd db url)" -XAtc "select json_agg(d) from delta('quant=Q8_0', 'quant=Q4_K_M') d"`)
	if err := json.Unmarshal([]byte(answer), &inPsql); err != nil || len(inPsql) != 4 {
		t.Fatalf("%v: %s", err, answer)
	}
	if diff := cmp.Diff(inPsql, d.verdicts(0, "delta", "quant=Q8_0", "quant=Q4_K_M")); diff != "" {
		t.Error(diff)
	}

	d.run(0, "run", filepath.Join(home, "demo.yaml"), "--rounds", "1", "--set", "quant=Q6_K", "--set", "n_batch=64")
	for _, row := range d.verdicts(0, "delta", "quant=Q8_0", "quant=Q6_K") {
		if row.Verdict != receipts.Confounded || !slices.Equal(row.Differs, []string{"n_batch"}) {
			t.Errorf("row is %+v", row)
		}
	}
	d.run(0, "retract", "quant=Q6_K", "--reason", "a trial").says("retracted 4 receipts")
	d.run(0, "ls").says("retracted: a trial")

	_, next, _ := strings.Cut(demo.stdout.String(), "Try next:")
	next, ending, _ := strings.Cut(next, "To see it in a browser")
	_, path, _ := strings.Cut(strings.TrimSpace(ending), "http://"+defaultListen)
	daemon := d.serve()
	if !strings.Contains(ending, " serve\n") || !strings.HasPrefix(path, "/runs/") || statusOfProbe(t, daemon, path) != http.StatusOK {
		t.Errorf("the demo's ending leads to no page: %s", ending)
	}
	daemon.signal(syscall.SIGTERM).wait(0)
	d.shell(strings.ReplaceAll(next, "-o md", "-o md --max-rounds 1"))
}

func TestReceiptsWaitOnDiskWhilePostgresIsAway(t *testing.T) {
	t.Parallel()
	d, home := newDesk(t).with("GOMAXPROCS=1").withPrivateDatabase()
	d.write("s.yaml", `{runner: command, rounds: 3, command: [sh, -c, 'benchd db stop; echo "{\"value\": 1}"']}`)
	d.run(0, "run", "s.yaml").says("Postgres is not taking receipts", "3 ok")
	d.run(0, "ls").says("stored 3 receipts that had waited on disk")
	d.expect("select state, n_ok from runs", "finished,3")
	if left, err := os.ReadDir(filepath.Join(home, "spool", "private")); err != nil || len(left) > 0 {
		t.Errorf("left in the spool: %v (%v)", left, err)
	}
}

func TestDoctorSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("PATH=/nowhere", "BENCHD_TOOLS=/nowhere", "BENCHD_PG_BIN=/nowhere", "BENCHD_DB")
	d.run(1, "doctor").says(`install the package "postgresql"`, "make demo")
}
