package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/benchd-dev/benchd/receipts"
)

// Imported counts the receipts that an import added, and those that were stored already.
type Imported struct {
	New   int `json:"new"`
	Known int `json:"known"`
	// Misread counts the rows that were stored under other conditions, and Difference tells of the first.
	// They are Known, or New where their Origin asked to retract the old receipts.
	Misread    int    `json:"misread,omitempty"`
	Difference string `json:"difference,omitempty"`
	// Of the Known, Retracted counts those that are, and OtherLabel is the first label that differs from the row's.
	Retracted  int    `json:"retracted,omitempty"`
	OtherLabel string `json:"other_label,omitempty"`
}

const (
	// A chunk ends at either limit. Three are in memory at most.
	chunkRows  = 2000
	chunkBytes = 8 << 20
	// analyzeAfter is how many new receipts would mislead the planner until autovacuum comes by.
	analyzeAfter = 5000
)

// Import stores sealed records, all of them or none, in constant memory. An
// error from records is returned as it is, and records that contradict what is
// stored give a QueryError. One import runs at a time in a database.
func (s *Store) Import(ctx context.Context, records iter.Seq2[receipts.Record, error]) (Imported, error) {
	l := &loader{pool: s.pool, ids: map[key]int32{}, runs: map[string]storedRun{}, classes: receipts.Conditions{}}
	defer l.rollback(ctx)

	err := inChunks(ctx, records, func(chunk []bulkRow) error { return l.load(ctx, chunk) })
	if err == nil {
		err = l.commit(ctx)
	}
	if err != nil {
		return Imported{}, refused(err)
	}
	if l.counts.New >= analyzeAfter {
		// The receipts are stored whether or not this works.
		_, _ = s.pool.Exec(ctx, `analyze (skip_locked) benchd_private.receipts, benchd_private.workloads, benchd_private.contexts,
			benchd_private.runs, benchd_private.forms, benchd_private.commands`)
	}
	s.Summarise(ctx)
	return l.counts, nil
}

// refused turns Postgres' objections to the data into QueryErrors.
func refused(err error) error {
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok {
		const badValue, brokenConstraint, pastLimit = "22", "23", "54"
		if strings.HasPrefix(pg.Code, badValue) || strings.HasPrefix(pg.Code, brokenConstraint) || strings.HasPrefix(pg.Code, pastLimit) {
			return &QueryError{"Postgres refuses a receipt: " + pg.Message}
		}
	}
	return err
}

// A bulkRow is a record, with all that can be worked out before the database is asked.
type bulkRow struct {
	receipts.Record
	digest key
	// These two stand in for the keys of the workload and the context, which are
	// slow to compute and needed only the first time.
	workload, context     key
	command, form, output *part
	figures               *string
}

// inChunks hands use the records in order. While it has one chunk, the next is
// hashed and a third is read.
func inChunks(ctx context.Context, records iter.Seq2[receipts.Record, error], use func([]bulkRow) error) error {
	stages, working := errgroup.WithContext(ctx)
	read, hashed := make(chan []bulkRow), make(chan []bulkRow)
	send := func(to chan<- []bulkRow, chunk []bulkRow) error {
		select {
		case to <- chunk:
			return nil
		case <-working.Done():
			return context.Cause(working)
		}
	}
	stages.Go(func() error {
		defer close(hashed)
		for chunk := range read {
			for i := range chunk {
				if err := chunk[i].hash(); err != nil {
					return err
				}
			}
			if err := send(hashed, chunk); err != nil {
				return err
			}
		}
		return nil
	})
	stages.Go(func() error {
		for chunk := range hashed {
			if err := use(chunk); err != nil {
				return err
			}
		}
		return nil
	})
	err := readChunks(records, func(chunk []bulkRow) error { return send(read, chunk) })
	close(read)
	return cmp.Or(err, stages.Wait())
}

func readChunks(records iter.Seq2[receipts.Record, error], send func([]bulkRow) error) error {
	var chunk []bulkRow
	size := 0
	for record, err := range records {
		if err != nil {
			return err
		}
		chunk = append(chunk, bulkRow{Record: record})
		if size += weightOf(record.Receipt); len(chunk) == chunkRows || size >= chunkBytes {
			if err := send(chunk); err != nil {
				return err
			}
			chunk, size = make([]bulkRow, 0, len(chunk)), 0
		}
	}
	if len(chunk) == 0 {
		return nil
	}
	return send(chunk)
}

// weightOf estimates the bytes that a receipt holds on to.
func weightOf(r receipts.Receipt) int {
	const entry = 100
	return len(r.Stdout) + len(r.Stderr) + len(r.Note) + len(r.Reason) + len(r.Label) + 8*len(r.Samples) +
		entry*(len(r.Conditions)+len(r.Observations)+len(r.Telemetry)+len(r.Warnings)+len(r.Command))
}

// hash works out all of the row but its record.
func (row *bulkRow) hash() error {
	r := row.Receipt
	if r.ID == "" || r.Run == "" {
		return fmt.Errorf("receipt %q is not a sealed receipt of a run", r.ID)
	}
	digest, err := r.Digest()
	row.digest, row.command, row.output = key(digest[:16]), commandOf(r), outputOf(r)
	row.form, row.figures = formOf(r)
	row.workload, row.context = fingerprints(r)
	return err
}

var fingerprintSeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// fingerprints hashes the two halves of a receipt's conditions, for this
// process only. They are sums, so the conditions need no sorting.
func fingerprints(r receipts.Receipt) (workload, context key) {
	for half, seed := range fingerprintSeeds {
		named := maphash.Comparable(seed, [3]string{r.Metric, string(r.Better), r.Lane})
		changing := maphash.String(seed, "context")
		for name, value := range r.Conditions {
			hash := maphash.Comparable(seed, [2]string{name, value})
			if class := receipts.ClassOf(name); class == receipts.Workload || class == receipts.Machine {
				named += hash
			} else {
				changing += hash
			}
		}
		binary.LittleEndian.PutUint64(workload[8*half:], named)
		binary.LittleEndian.PutUint64(context[8*half:], changing)
	}
	return workload, context
}

// Known counts what Import would, and stores nothing.
func (s *Store) Known(ctx context.Context, records iter.Seq2[receipts.Record, error]) (counts Imported, _ error) {
	var earlier rereader
	err := inChunks(ctx, records, func(chunk []bulkRow) error {
		_, err := earlier.sift(ctx, s.pool, chunk, &counts)
		return err
	})
	return counts, err
}

// unknownRows returns the rows whose IDs are neither stored nor earlier in the chunk.
func unknownRows(ctx context.Context, db Querier, chunk []bulkRow, counts *Imported) ([]*bulkRow, error) {
	ids := make([]string, len(chunk))
	for i := range chunk {
		ids[i] = chunk[i].ID
	}
	rows, _ := db.Query(ctx, `
		select r.id, r.digest, r.value, r.measured_at, r.status, coalesce(r.label, ''),
			exists (select from benchd_private.standing_retractions where receipt_id = r.id offset 0),
			(select key from benchd_private.workloads where id = r.workload_id), (select key from benchd_private.contexts where id = r.context_id)
		from benchd_private.receipts r where r.id = any($1)`, ids)
	stored := map[string]storedReceipt{}
	var id string
	var s storedReceipt
	_, err := pgx.ForEachRow(rows, []any{&id, &s.digest, &s.value, &s.measuredAt, &s.status, &s.label, &s.retracted, &s.workload, &s.context}, func() error {
		stored[id] = s
		return nil
	})
	if err != nil {
		return nil, err
	}
	fresh, earlier := make([]*bulkRow, 0, len(chunk)), make(map[string]*bulkRow, len(chunk))
	for i := range chunk {
		row := &chunk[i]
		other, taken := stored[row.ID]
		if first := earlier[row.ID]; first != nil {
			other, taken = first.asStored(), true
		}
		switch {
		case !taken:
			fresh, earlier[row.ID] = append(fresh, row), row
		case !row.repeats(other):
			return nil, &QueryError{fmt.Sprintf(`the ID %q belongs to a different receipt, and a receipt is never changed; `+
				`to add this one beside it, leave out its "id"`, row.ID)}
		case other.retracted:
			counts.Retracted++
		case row.Label != "" && other.label != row.Label:
			counts.OtherLabel = cmp.Or(counts.OtherLabel, other.label)
		}
	}
	return fresh, nil
}

// A storedReceipt is enough of a receipt to tell whether another repeats it.
type storedReceipt struct {
	digest, workload, context key
	value                     *float64
	measuredAt                *time.Time
	status                    receipts.Status
	label                     string
	retracted                 bool
}

func (row *bulkRow) asStored() storedReceipt {
	return storedReceipt{row.digest, workloadOf(row.Receipt).key, contextOf(row.Receipt).key, row.Value, row.MeasuredAt, row.Status, row.Label, false}
}

// repeats reports whether the row is the stored receipt. One that was read from
// a file has another digest for each path and format that it comes from, so it
// is known by its result.
func (row *bulkRow) repeats(stored storedReceipt) bool {
	if row.digest == stored.digest {
		return true
	}
	if row.Observations[receipts.ObservedSourceFile] == nil {
		return false
	}
	own := row.asStored()
	return own.workload == stored.workload && own.context == stored.context && own.status == stored.status &&
		alike(own.value, stored.value, func(a, b float64) bool { return a == b }) && alike(own.measuredAt, stored.measuredAt, time.Time.Equal)
}

func alike[T any](a, b *T, equal func(T, T) bool) bool {
	if a == nil || b == nil {
		return a == b
	}
	return equal(*a, *b)
}
