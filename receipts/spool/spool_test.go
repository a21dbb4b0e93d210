package spool

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

type saverFunc func(receipts.Batch) error

func (f saverFunc) Save(_ context.Context, batch receipts.Batch) error { return f(batch) }

func batchOf(run string) receipts.Batch {
	return receipts.Batch{Run: receipts.Run{ID: run}, Receipts: []receipts.Receipt{{ID: "a"}}}
}

// The folder as it is in the middle of a save is what a kill -9 would leave.
func TestABatchInFlightIsLeftToItsWriterAndOutlivesIt(t *testing.T) {
	var landed []string
	note := saverFunc(func(batch receipts.Batch) error { landed = append(landed, batch.Run.ID); return nil })
	writer, heir := &Spool{Dir: t.TempDir()}, &Spool{Dir: t.TempDir(), Database: note}
	writer.Database = saverFunc(func(receipts.Batch) error {
		if _, err := (&Spool{Dir: writer.Dir, Database: note}).Flush(t.Context()); err != nil || len(landed) > 0 {
			t.Errorf("a bystander stored %v (%v)", landed, err)
		}
		return os.CopyFS(heir.Dir, os.DirFS(writer.Dir))
	})
	if err := writer.Save(t.Context(), batchOf("r")); err != nil || writer.Holds("r") || !heir.Holds("r") || heir.Holds("other") {
		t.Fatalf("after the save (%v), the writer holds it: %v, and the heir: %v", err, writer.Holds("r"), heir.Holds("r"))
	}
	if count, err := heir.Flush(t.Context()); count != 1 || err != nil || heir.Holds("r") {
		t.Errorf("the heir stored %d (%v)", count, err)
	}
}

func TestABadFileHoldsUpNoOther(t *testing.T) {
	away := true
	s := &Spool{Dir: t.TempDir(), Waiting: func(error) {}, Database: saverFunc(func(batch receipts.Batch) error {
		if away || batch.Run.ID == "refused" {
			return errors.New("no")
		}
		return nil
	})}
	err := errors.Join(s.Save(t.Context(), batchOf("refused")), s.Save(t.Context(), batchOf("good")),
		os.WriteFile(filepath.Join(s.Dir, "0.ahead"), []byte(`{"run"`), 0o600), os.WriteFile(filepath.Join(s.Dir, "0.json"), []byte("x"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	away = false
	count, err := s.Flush(t.Context())
	left, _ := filepath.Glob(filepath.Join(s.Dir, "0.*"))
	if count != 1 || err == nil || !s.Holds("refused") || s.Holds("good") || !slices.Equal(left, []string{filepath.Join(s.Dir, "0.json.broken")}) {
		t.Errorf("stored %d (%v), and left %v", count, err, left)
	}
}
