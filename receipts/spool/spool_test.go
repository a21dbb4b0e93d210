package spool

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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

func TestABadFileHoldsUpNoOtherAndAStrangeOneIsLeftAlone(t *testing.T) {
	away := true
	s := &Spool{Dir: t.TempDir(), Address: "db:5432/x", Waiting: func(error) {}, Database: saverFunc(func(batch receipts.Batch) error {
		if away || batch.Run.ID == "refused" {
			return errors.New("no")
		}
		return nil
	})}
	bad := filepath.Join(s.Dir, strings.Repeat("0", 20)+markOf("bad")+"1")
	err := errors.Join(s.Save(t.Context(), batchOf("refused")), s.Save(t.Context(), batchOf("good")),
		os.WriteFile(bad+".ahead", []byte(`{"run"`), 0o600), os.WriteFile(bad+".json", []byte("x"), 0o600),
		os.WriteFile(filepath.Join(s.Dir, "0.json"), []byte("{}"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	away = false
	count, err := s.Flush(t.Context())
	left, _ := filepath.Glob(filepath.Join(s.Dir, "0[.0]*"))
	left = slices.DeleteFunc(left, func(path string) bool { return strings.Contains(path, markOf("refused")) })
	if count != 1 || err == nil || !s.Holds("refused") || s.Holds("good") || !slices.Equal(left, []string{filepath.Join(s.Dir, "0.json"), bad + ".json.broken"}) {
		t.Errorf("stored %d (%v), and left %v", count, err, left)
	}
	backlogs, err := Backlogs(filepath.Dir(s.Dir))
	if want := (Backlog{Dir: s.Dir, Address: s.Address, Batches: 1, Receipts: 1, Broken: 1}); err != nil || !slices.Equal(backlogs, []Backlog{want}) {
		t.Errorf("the backlogs are %+v (%v)", backlogs, err)
	}
}

// A fitful database takes so long over each batch, or refuses it, until that is changed.
type fitful struct {
	delay   atomic.Int64
	refuses atomic.Bool
	mutex   sync.Mutex
	landed  []string
}

func (f *fitful) Save(ctx context.Context, batch receipts.Batch) error {
	if f.refuses.Load() {
		return errors.New("no")
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Duration(f.delay.Load())):
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if id := batch.Receipts[0].ID; !slices.Contains(f.landed, id) {
		f.landed = append(f.landed, id)
	}
	return nil
}

func TestMeasuringWaitsOnceForADatabaseAndItCatchesUpInOrder(t *testing.T) {
	const launches = 100
	for name, c := range map[string]struct {
		delay, heldUp time.Duration
		refuses       bool
	}{"hung": {time.Hour, patience, false}, "slow": {3 * time.Second, patience, false}, "refusing": {0, 0, true}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var db fitful
				db.delay.Store(int64(c.delay))
				db.refuses.Store(c.refuses)
				s := &Spool{Dir: t.TempDir(), Database: &db, Waiting: func(error) {}}
				var made []string
				save := func(run receipts.Run) time.Duration {
					time.Sleep(time.Second)
					began, id := time.Now(), strconv.Itoa(len(made))
					if err := s.Save(t.Context(), receipts.Batch{Run: run, Receipts: []receipts.Receipt{{ID: id}}}); err != nil {
						t.Fatal(err)
					}
					made = append(made, id)
					return time.Since(began)
				}
				var heldUp time.Duration
				for range launches {
					heldUp += save(receipts.Run{ID: "r"})
				}
				if heldUp != c.heldUp || !s.HoldsOwn() {
					t.Errorf("the launches were held up for %s, and anything waits: %v", heldUp, s.HoldsOwn())
				}
				if began := time.Now(); c.delay > saveTimeout {
					if _, err := s.Flush(t.Context()); !errors.Is(err, errSilent) || time.Since(began) != saveTimeout {
						t.Errorf("a flush ends after %s, with %v", time.Since(began), err)
					}
				}
				db.delay.Store(int64(time.Millisecond))
				db.refuses.Store(false)
				save(receipts.Run{ID: "r", FinishedAt: new(time.Now())})
				time.Sleep(2 * saveTimeout)
				synctest.Wait()
				if !slices.Equal(db.landed, made) || s.HoldsOwn() {
					t.Errorf("the batches landed as %v", db.landed)
				}
				if took := save(receipts.Run{ID: "next"}); took != time.Millisecond {
					t.Errorf("a database that is well again is waited for %s", took)
				}
			})
		})
	}
}
