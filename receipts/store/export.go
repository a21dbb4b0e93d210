package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
)

// An Export reads the receipts that match a filter, as they were at one moment.
type Export struct {
	tx         pgx.Tx
	predicate  string
	withOutput bool
}

// Export begins an export, which has to be closed. It ignores filter.Limit.
func (s *Store) Export(ctx context.Context, filter Filter) (*Export, error) {
	predicate, err := s.predicate(ctx, filter.Selector)
	if err != nil {
		return nil, err
	}
	tx, err := s.pool.BeginTx(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	return &Export{tx, predicate + filter.sinceTest(), filter.Output}, nil
}

// Close ends the export.
func (e *Export) Close(ctx context.Context) { _ = e.tx.Rollback(ctx) }

// Keys returns the conditions that the receipts have, and for each whether they differ in it.
func (e *Export) Keys(ctx context.Context) (varies map[string]bool, _ error) {
	rows, _ := e.tx.Query(ctx, `
		with used as (select distinct r.workload_id, r.context_id from benchd_private.receipts r where `+e.predicate+`),
		sets as (
			select conditions, count(*) over () as n from benchd_private.workloads where id in (select workload_id from used)
			union all
			select conditions, count(*) over () from benchd_private.contexts where id in (select context_id from used))
		select key, min(value) <> max(value) or count(*) < max(n) from sets, jsonb_each_text(conditions) group by key`, pgx.QueryExecModeExec)
	varies = map[string]bool{}
	var name string
	var differs bool
	_, err := pgx.ForEachRow(rows, []any{&name, &differs}, func() error {
		varies[name] = differs
		return nil
	})
	return varies, err
}

// Each calls visit for the records, run by run and oldest first, without holding
// them all in memory. The order depends on their content alone. Records may share
// their lists and RunDetails.
func (e *Export) Each(ctx context.Context, visit func(receipts.Record) error) error {
	parts := sharedParts{db: e.tx, withOutput: e.withOutput}
	var later *receipts.RunDetails
	return parts.stream(ctx, `
		select `+rowColumns+`, x.history
		from benchd_private.receipts r
		join benchd_private.runs run on run.id = r.run_id
		left join benchd_private.forms f on f.id = r.form_id
		left join (select receipt_id, jsonb_agg(to_jsonb(x) order by x.retracted_at, x.id) as history
			from benchd_private.retractions x group by receipt_id) x on x.receipt_id = r.id
		where `+e.predicate+`
		order by run.started_at, run.name, r.measured_at,
			nullif(split_part(r.figures, ',', array_position(f.names, 'source_line')), '')::float8, r.id`, func(r *storedRow) (err error) {
		if r.RunDetails = later; later == nil || later.ID != r.Run {
			if r.RunDetails, err = e.runDetails(ctx, r.Run); err != nil {
				return err
			}
			later = &receipts.RunDetails{Run: r.RunDetails.Run}
			later.Source = ""
		}
		return visit(r.Record)
	})
}

func (e *Export) runDetails(ctx context.Context, run string) (details *receipts.RunDetails, _ error) {
	err := e.tx.QueryRow(ctx, `
		select (to_jsonb(run) - 'id' - 'name') || jsonb_build_object('id', run.name, 'command', coalesce(run.command, '{}'), 'findings', (
			select jsonb_agg(jsonb_build_object('comparison', v.comparison, 'base_receipts', v.base_receipts,
				'candidate_receipts', v.candidate_receipts) order by v.position)
			from benchd_private.verdicts v where v.run_id = run.id))
		from benchd_private.runs run where run.name = $1`, run).Scan(&details)
	if err != nil {
		return nil, err
	}
	inUTC(&details.StartedAt, details.FinishedAt)
	return details, nil
}
