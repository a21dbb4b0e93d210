package store_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// A lab is a database that a test fills with made-up runs, a day apart.
type lab struct {
	*store.Store
	t    testing.TB
	url  string
	runs int
}

func newLab(t testing.TB) *lab {
	db, url := storetest.Open(t)
	return &lab{Store: db, t: t, url: url}
}

func selector(t testing.TB, text string) receipts.Selector {
	t.Helper()
	parsed, err := receipts.ParseSelector(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// cell returns one receipt a round. Its conditions are written as a selector,
// and may set the label and status too.
func (l *lab) cell(conditions string, values ...float64) []receipts.Receipt {
	made := make([]receipts.Receipt, len(values))
	for i, value := range values {
		r := receipts.Receipt{Round: new(i + 1), Value: new(value), Conditions: receipts.Conditions{"runner": "llama-bench", "test": "tg64", "host": "rig"}}
		for _, term := range selector(l.t, conditions) {
			switch term.Key() {
			case "label":
				r.Label = term.Value()
			case "status":
				r.Status, r.Value, r.Reason = receipts.Status(term.Value()), nil, "it broke"
			case "metric":
				r.Metric = term.Value()
			default:
				r.Conditions.Set(term.Key(), term.Value())
			}
			if term.Key() == "build" {
				r.Lane = term.Value()
			}
		}
		made[i] = r
	}
	return made
}

func (l *lab) batch(kind receipts.RunKind, cells ...[]receipts.Receipt) receipts.Batch {
	l.t.Helper()
	l.runs++
	start := time.Date(2026, 1, l.runs, 2, 30, 0, 0, time.UTC)
	batch := receipts.Batch{Run: receipts.Run{ID: fmt.Sprint("r", l.runs), Kind: kind, Sweep: "nightly", StartedAt: start, LabelKeys: []string{"quant"}}}
	for _, cell := range cells {
		for _, r := range cell {
			r.Run, r.MeasuredAt = batch.Run.ID, new(start.Add(time.Duration(len(batch.Receipts))*time.Millisecond))
			if err := r.Seal(); err != nil {
				l.t.Fatal(err)
			}
			batch.Receipts = append(batch.Receipts, r)
		}
	}
	return batch
}

func (l *lab) save(batch receipts.Batch) receipts.Batch {
	l.t.Helper()
	if err := l.Save(l.t.Context(), batch); err != nil {
		l.t.Fatal(err)
	}
	return batch
}

func (l *lab) run(cells ...[]receipts.Receipt) receipts.Batch {
	l.t.Helper()
	return l.save(l.batch(receipts.SweepRun, cells...))
}

func (l *lab) delta(base, candidate string, options ...func(*store.DeltaQuery)) []receipts.Comparison {
	l.t.Helper()
	query := store.DeltaQuery{Base: selector(l.t, base), Candidate: selector(l.t, candidate)}
	for _, option := range options {
		option(&query)
	}
	rows, err := l.Delta(l.t.Context(), query)
	if err != nil {
		l.t.Fatal(err)
	}
	return rows
}

// expect checks a delta's rows, each written as its verdict and then the keys
// that differ, and returns the first.
func (l *lab) expect(rows []receipts.Comparison, want ...string) receipts.Comparison {
	l.t.Helper()
	got := make([]string, len(rows))
	for i, row := range rows {
		got[i] = strings.Join(append([]string{string(row.Verdict)}, row.Differs...), " ")
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		l.t.Fatalf("rows are %q, want %q", got, want)
	}
	return rows[0]
}

func (l *lab) conn() *pgx.Conn {
	l.t.Helper()
	conn, err := pgx.Connect(l.t.Context(), l.url)
	if err != nil {
		l.t.Fatal(err)
	}
	l.t.Cleanup(func() { _ = conn.Close(l.t.Context()) })
	return conn
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("error is %v, want one with %q", err, part)
	}
}

func wantWarning(t *testing.T, row receipts.Comparison, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(row.Warnings, "\n"), part) {
		t.Errorf("warnings are %q, want one with %q", row.Warnings, part)
	}
}
