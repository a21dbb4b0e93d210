package store_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// tamper changes a table as its owner can, with the guards off.
func (l *lab) tamper(table, statement string) {
	l.t.Helper()
	_, err := l.conn().Exec(l.t.Context(), fmt.Sprintf(
		"set search_path = benchd_private; alter table %s disable trigger user; %s; alter table %[1]s enable trigger user", table, statement))
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) damage() (problems []string) {
	l.t.Helper()
	if _, err := l.Verify(l.t.Context(), nil, func(d store.Damage) { problems = append(problems, d.Problem) }); err != nil {
		l.t.Fatal(err)
	}
	return problems
}

func TestVerifyFindsAChangeToAnyPartOfAReceipt(t *testing.T) {
	l := newLab(t)
	cell := l.cell("build=main", 0.30000000000000004)
	r := &cell[0]
	r.Command, r.Stderr, r.Telemetry = []string{"bench"}, "log", []receipts.Reading{{Seconds: 0.25, PowerW: new(301.0)}}
	r.Observations = map[string]any{
		"tiny": 5e-324, "huge": 1.7e300, "zero": math.Copysign(0, -1), "long": uint64(1<<63 + 1), "none": nil, "ref": "main", "ridge": 1.5, "xids": []uint64{79},
		"nested": struct{ Z, A float32 }{0.1, 2},
	}
	l.run(cell)
	for _, c := range []struct{ table, change, back, want string }{
		{"receipts", "value = 0.3", "value = 0.30000000000000004", "values"},
		{"receipts", "figures = '2' || figures", "figures = substr(figures, 2)", "values"},
		{"contexts", `conditions = '{"build": "other"}'`, `conditions = '{"build": "main"}'`, "conditions"},
		{"commands", "argv = '{other}'", "argv = '{bench}'", "values"},
		{"outputs", "stderr = ''", "stderr = 'log'", "raw output"},
		{"outputs", "telemetry = null", "stderr = stderr", "telemetry"},
	} {
		if problems := l.damage(); problems != nil {
			t.Fatalf("before %s, an intact receipt has %q", c.change, problems)
		}
		l.tamper(c.table, "update "+c.table+" set "+c.change)
		wantError(t, fmt.Errorf("%q", l.damage()), c.want)
		l.tamper(c.table, "update "+c.table+" set "+c.back)
	}
}

func TestRetentionPrunesOldOutputAndNothingElse(t *testing.T) {
	l := newLab(t)
	printing := func(daysAgo int, outputs ...string) {
		batch := receipts.Batch{Run: receipts.Run{ID: fmt.Sprint("ago", daysAgo), Kind: receipts.SweepRun, FinishedAt: new(time.Now())}}
		for _, output := range outputs {
			r := receipts.Receipt{Run: batch.Run.ID, MeasuredAt: new(time.Now().AddDate(0, 0, -daysAgo)), Value: new(1.0), Label: output, Stdout: output}
			if err := r.Seal(); err != nil {
				t.Fatal(err)
			}
			batch.Receipts = append(batch.Receipts, r)
		}
		l.save(batch)
	}
	expectKept := func(want string) {
		t.Helper()
		var got string
		err := l.conn().QueryRow(t.Context(), `select string_agg(distinct stdout, ' ') || ' of ' || (select count(*) from benchd.receipts) from benchd.outputs`).Scan(&got)
		if err != nil || got != want {
			t.Fatalf("kept %q (%v), want %q", got, err, want)
		}
	}
	printing(100, "old", "repeated")
	l.tamper("outputs", "update outputs set stored_at = now() - interval '100 days'")
	printing(200, "imported")
	printing(1, "repeated")
	expectKept("imported old repeated of 4")

	if pruned, err := l.SetRetention(t.Context(), new(30)); err != nil || pruned != 1 {
		t.Fatalf("pruned %d (%v), want 1", pruned, err)
	}
	expectKept("imported repeated of 4")

	l.tamper("outputs", "update outputs set stored_at = now() - interval '31 days'; update retention set pruned_at = now() - interval '1 day'")
	printing(0, "new")
	expectKept("new repeated of 5")
	if problems := l.damage(); problems != nil {
		t.Errorf("pruning counts as damage: %q", problems)
	}
	for _, days := range []*int{new(365), nil} {
		if _, err := l.SetRetention(t.Context(), days); err != nil || l.damage() != nil {
			t.Errorf("under a longer retention, earlier pruning counts as damage: %q (%v)", l.damage(), err)
		}
	}
	printing(300, "imported later")
	l.tamper("outputs", "delete from outputs where stdout in ('new', 'imported later')")
	if problems := l.damage(); len(problems) != 2 || !strings.Contains(problems[0], "is gone") {
		t.Errorf("a deleted output gives %q", problems)
	}
}
