package queue

import (
	"context"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/benchd-dev/benchd/migrations"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
	_ "github.com/benchd-dev/benchd/runners/all"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheSchemaHasAllThatRiverNeeds(t *testing.T) {
	db, _ := storetest.Open(t)
	migrator, err := rivermigrate.New(riverpgxv5.New(db.Pool()), &rivermigrate.Config{Schema: migrations.RiverSchema})
	check(t, err)
	result, err := migrator.Validate(t.Context(), nil)
	check(t, err)
	if !result.OK {
		t.Errorf("%s; add a migration with riverUpTo", result.Messages)
	}
}

// atOnce is a schedule that is due at once, and then not for a day.
type atOnce struct {
	asked atomic.Bool
	done  func()
}

func (s *atOnce) Next(now time.Time) time.Time {
	if !s.asked.Swap(true) {
		return now
	}
	s.done()
	return now.Add(24 * time.Hour)
}

func TestALongReadAtMidnightLeavesNoInvalidIndex(t *testing.T) {
	db, _ := storetest.Open(t)
	reading, err := db.Pool().Begin(t.Context())
	check(t, err)
	defer func() { check(t, reading.Rollback(t.Context())) }()
	_, err = reading.Exec(t.Context(), "set transaction isolation level repeatable read; select from benchd_private.river_job")
	check(t, err)

	waiting, done := context.WithTimeout(t.Context(), time.Minute)
	defer done()
	config := receiving("a", slog.New(slog.DiscardHandler), func(context.Context, string) {})
	config.ReindexerSchedule, config.ReindexerTimeout = &atOnce{done: done}, 200*time.Millisecond
	q, err := open(db, config)
	check(t, err)
	check(t, q.river.Start(t.Context()))
	<-waiting.Done()
	check(t, q.river.Stop(t.Context()))

	var invalid []string
	check(t, db.Pool().QueryRow(t.Context(), "select array(select indexrelid::regclass::text from pg_index where not indisvalid)").Scan(&invalid))
	if len(invalid) > 0 {
		t.Errorf("invalid indexes: %v", invalid)
	}
}
