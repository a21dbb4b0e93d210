package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
)

// A Filter says which receipts to read.
type Filter struct {
	Selector receipts.Selector
	// Since leaves out what was measured earlier. The zero time leaves out nothing.
	Since time.Time
	// Limit is the most receipts to read; 0 reads all.
	Limit int
	// Output asks for the launches' raw output and telemetry as well.
	Output bool
}

// sinceTest is to be appended to a predicate.
func (f Filter) sinceTest() string {
	if !f.Since.After(time.Time{}) { // Postgres has no year 0
		return ""
	}
	return " and r.measured_at >= '" + f.Since.UTC().Format(time.RFC3339Nano) + "'"
}

// newestFirst is the query for the rows that pass a predicate, and the filter's Since and Limit.
func (f Filter) newestFirst(predicate string) string {
	return fmt.Sprintf(`
		select %s, null::jsonb
		from (select * from benchd_private.receipts r where %s order by r.measured_at desc nulls last, r.id limit nullif(%d, 0)) r
		order by r.measured_at desc nulls last, (select test from benchd_private.workloads where id = r.workload_id), r.id`,
		rowColumns, predicate+f.sinceTest(), f.Limit)
}

var snapshot = pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}

// Each is List without holding all the receipts in memory.
func (s *Store) Each(ctx context.Context, filter Filter, visit func(receipts.Receipt) error) error {
	return s.eachStored(ctx, filter, func(r *storedRow) error { return visit(r.Receipt) })
}

func (s *Store) eachStored(ctx context.Context, filter Filter, visit func(*storedRow) error) error {
	predicate, err := s.predicate(ctx, filter.Selector)
	if err != nil {
		return err
	}
	return pgx.BeginTxFunc(ctx, s.pool, snapshot, func(tx pgx.Tx) error {
		parts := sharedParts{db: tx, withOutput: filter.Output}
		return parts.stream(ctx, filter.newestFirst(predicate), visit)
	})
}

// List returns the matching receipts, newest first. They may share their lists.
// A selector that matches nothing is a QueryError.
func (s *Store) List(ctx context.Context, filter Filter) ([]receipts.Receipt, error) {
	predicate, err := s.uncheckedPredicate(ctx, filter.Selector)
	if err != nil {
		return nil, err
	}
	found, err := s.collect(ctx, sharedParts{withOutput: filter.Output}, filter.newestFirst(predicate))
	if err == nil && len(found) == 0 {
		err = s.requireMatch(ctx, filter.Selector)
	}
	return found, err
}

// withIDs is List for these receipts.
func (s *Store) withIDs(ctx context.Context, ids []string, output bool) ([]receipts.Receipt, error) {
	return s.collect(ctx, sharedParts{withOutput: output}, Filter{}.newestFirst("r.id = any($1)"), ids)
}

func (s *Store) collect(ctx context.Context, parts sharedParts, query string, args ...any) (found []receipts.Receipt, _ error) {
	rows, _ := s.pool.Query(ctx, query, append([]any{s.replanned()}, args...)...)
	batch, err := pgx.CollectRows(rows, scanRow)
	if err != nil {
		return nil, err
	}
	parts.db, found = s.pool, slices.Grow(found, len(batch))
	err = parts.each(ctx, batch, func(r *storedRow) error {
		found = append(found, r.Receipt)
		return nil
	})
	return found, err
}

// Get returns the receipt with this ID, or the only one whose ID begins so.
func (s *Store) Get(ctx context.Context, id string) (receipts.Receipt, error) {
	pattern := strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(receipts.Storable(id)) + "%"
	rows, _ := s.pool.Query(ctx, `select id from benchd_private.receipts where id like $1 order by id limit 2`, pgx.QueryExecModeExec, pattern)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	switch {
	case err != nil:
		return receipts.Receipt{}, err
	case len(ids) == 0 || id == "":
		return receipts.Receipt{}, &QueryError{fmt.Sprintf(`no receipt has the ID %q; "benchd ls" lists them`, id)}
	case len(ids) > 1 && ids[0] != id:
		return receipts.Receipt{}, &QueryError{fmt.Sprintf("several IDs begin with %q, such as %s and %s; type more of it", id, ids[0], ids[1])}
	}
	found, err := s.withIDs(ctx, ids[:1], true)
	if err != nil {
		return receipts.Receipt{}, err
	}
	return found[0], nil
}
