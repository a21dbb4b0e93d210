package store

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/benchd-dev/benchd/receipts"
)

// A DeltaQuery holds the arguments of the SQL function delta().
type DeltaQuery struct {
	Base, Candidate, Where receipts.Selector
	// Ignore names conditions whose differences are accepted.
	Ignore []string
	// MarginPct is nil for the default, or for a run of ab its own.
	MarginPct *float64
	// Until leaves out what was measured later. The zero time leaves out nothing.
	Until time.Time
}

// Findings returns the rows of the report of a run of ab.
func (s *Store) Findings(ctx context.Context, run string) ([]receipts.Comparison, error) {
	rows, _ := s.pool.Query(ctx, `
		select comparison from benchd_private.verdicts v join benchd_private.runs run on run.id = v.run_id
		where run.name = $1 order by position`, run)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (receipts.Comparison, error) {
		stored, err := pgx.RowTo[receipts.Comparison](row)
		return withKnownDirection(stored), err
	})
}

// withKnownDirection turns around the verdict on a cost that the first release took for a rate.
func withKnownDirection(row receipts.Comparison) receipts.Comparison {
	guess := receipts.Receipt{Metric: row.Metric, Better: row.Better, Warnings: row.Warnings}
	if better := guess.KnownDirection(); better != "" && better != row.Better {
		row.Better, row.Warnings = better, guess.StandingWarnings()
		row.Verdict = cmp.Or(map[receipts.Verdict]receipts.Verdict{receipts.Faster: receipts.Slower, receipts.Slower: receipts.Faster}[row.Verdict], row.Verdict)
	}
	return row
}

// Delta compares two selectors. The database does all of the work, so that SQL
// and the command line cannot disagree.
func (s *Store) Delta(ctx context.Context, q DeltaQuery) ([]receipts.Comparison, error) {
	rows, _ := s.pool.Query(ctx, `select to_json(d) from benchd.delta($1, $2, $3, $4, $5, $6) d`, q.arguments()...)
	comparisons, err := pgx.CollectRows(rows, pgx.RowTo[receipts.Comparison])
	return comparisons, asked(err)
}

// DeltaHead is Delta for a reader who is shown the checks and only so many other rows: the failed, the slower,
// the faster, those that lack a launch or a side, and then the others. The rest have figures, verdicts and warnings, but no conditions.
func (s *Store) DeltaHead(ctx context.Context, q DeltaQuery, most int) (head, rest []receipts.Comparison, err error) {
	rows, _ := s.pool.Query(ctx, `
		select case when conditions is not null then to_json(d) end,
			metric, better, base, candidate, ci_low_pct, ci_high_pct, n_base, n_candidate, margin_pct, verdict, warnings
		from benchd_private.report($1, $2, $3, $4, $5, $6, $7) d`, append(q.arguments(), most)...)
	var whole *receipts.Comparison
	var r receipts.Comparison
	_, err = pgx.ForEachRow(rows, []any{&whole, &r.Metric, &r.Better, &r.Base, &r.Candidate, &r.CILowPct, &r.CIHighPct, &r.NBase, &r.NCandidate, &r.MarginPct, &r.Verdict, &r.Warnings}, func() error {
		if whole != nil {
			head = append(head, *whole)
		} else {
			rest = append(rest, r)
		}
		whole, r = nil, receipts.Comparison{}
		return nil
	})
	return head, rest, asked(err)
}

func (q DeltaQuery) arguments() []any {
	return []any{
		receipts.Storable(q.Base.String()), receipts.Storable(q.Candidate.String()), receipts.Storable(q.Where.String()),
		q.Ignore, q.MarginPct, pgtype.Timestamptz{Time: q.Until, Valid: !q.Until.IsZero()},
	}
}
