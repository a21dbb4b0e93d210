package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
)

// A Position is the last entry of a page. Pages go from the newest to the
// oldest, and then through what has no time. What is added meanwhile never
// shifts them. The zero Position is before the first page.
type Position struct {
	At *time.Time
	ID string
}

// Page returns up to filter.Limit receipts that follow a position, and the
// position of the last one if there are more.
func (s *Store) Page(ctx context.Context, filter Filter, after Position) (page []receipts.Receipt, next *Position, err error) {
	predicate, err := s.predicate(ctx, filter.Selector)
	if err != nil {
		return nil, nil, err
	}
	// Two queries, since one that spans both parts could not start in the middle of the index.
	var found []Position
	if after.ID == "" || after.At != nil {
		const (
			remaining = `r.measured_at between $1 and coalesce($2::timestamptz, 'infinity') and (r.measured_at is distinct from $2 or r.id > $3)`
			newest    = ` order by r.measured_at desc nulls last, r.id limit `
		)
		sources := []string{`benchd_private.receipts r where ` + remaining + ` and ` + predicate}
		// The planner would walk back to an old build's receipts through all the newer ones.
		// So those fill the page from the next few, or else are looked up and sorted.
		if slices.ContainsFunc(filter.Selector, isOfBuildOrEnvironment) {
			sources = []string{
				`(select * from benchd_private.receipts r where ` + remaining + newest + `$4::bigint * 60) r where ` + predicate,
				`(select measured_at, id from ` + sources[0] + ` offset 0) r`,
			}
		}
		for _, source := range sources {
			rows, _ := s.pool.Query(ctx, `select r.measured_at, r.id from `+source+newest+`$4`,
				s.replanned(), filter.Since, after.At, after.ID, filter.Limit+1)
			if found, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Position]); err != nil {
				return nil, nil, err
			}
			if len(found) > filter.Limit {
				break
			}
		}
		after.ID = ""
	}
	if len(found) <= filter.Limit && filter.Since.IsZero() {
		rows, _ := s.pool.Query(ctx, `
			select r.measured_at, r.id from benchd_private.receipts r where `+predicate+` and r.measured_at is null and r.id > $1
			order by r.id limit $2`, s.replanned(), after.ID, filter.Limit+1-len(found))
		if found, err = pgx.AppendRows(found, rows, pgx.RowToStructByPos[Position]); err != nil {
			return nil, nil, err
		}
	}
	if len(found) > filter.Limit {
		found, next = found[:filter.Limit], &found[filter.Limit-1]
	}
	ids, rank := []string{}, map[string]int{}
	for i, position := range found {
		ids, rank[position.ID] = append(ids, position.ID), i
	}
	page, err = s.withIDs(ctx, ids, filter.Output)
	slices.SortFunc(page, func(a, b receipts.Receipt) int { return rank[a.ID] - rank[b.ID] })
	return page, next, err
}

// A RunSummary is what a list of runs says of each.
type RunSummary struct {
	ID          string           `json:"id"`
	Kind        receipts.RunKind `json:"kind"`
	Sweep       string           `json:"sweep"`
	Host        string           `json:"host"`
	Note        string           `json:"note"`
	StartedAt   time.Time        `json:"started_at"`
	FinishedAt  *time.Time       `json:"finished_at"`
	Interrupted bool             `json:"interrupted"`
	NReceipts   int              `json:"n_receipts"`
	NOK         int              `json:"n_ok"`
}

// RunPage is Page for the runs of a sweep, or with "" of all.
func (s *Store) RunPage(ctx context.Context, sweep string, limit int, after Position) (page []RunSummary, next *Position, err error) {
	rows, _ := s.pool.Query(ctx, `
		select run.name, run.kind, coalesce(run.sweep, ''), coalesce(run.host, ''), coalesce(run.note, ''),
			run.started_at, run.finished_at, run.interrupted, counted.receipts, counted.ok
		from (select * from benchd_private.runs
			where ($1 = '' or sweep = $1) and ($2::timestamptz is null or started_at < $2 or started_at = $2 and name > $3)
			order by started_at desc, name limit $4) run
		cross join lateral (
			select count(*) as receipts, count(*) filter (where status = 'ok') as ok from benchd_private.receipts where run_id = run.id) counted
		order by run.started_at desc, run.name`, sweep, after.At, after.ID, limit+1)
	if page, err = pgx.CollectRows(rows, pgx.RowToStructByPos[RunSummary]); len(page) > limit {
		page, next = page[:limit], &Position{&page[limit-1].StartedAt, page[limit-1].ID}
	}
	return page, next, err
}
