package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/benchd-dev/benchd/receipts"
)

// mostRemembered bounds each of a loader's caches.
const mostRemembered = 300_000

// A loader is the database's side of one import.
type loader struct {
	pool *pgxpool.Pool
	// tx begins with the first chunk, so a file without results takes no lock.
	tx      pgx.Tx
	counts  Imported
	earlier rereader
	// ids holds the IDs of the stored parts, by key or fingerprint.
	ids     map[key]int32
	runs    map[string]storedRun
	classes receipts.Conditions
}

type storedRun struct {
	id   int32
	kind receipts.RunKind
}

func (l *loader) begin(ctx context.Context) (err error) {
	if l.tx, err = l.pool.Begin(ctx); err != nil {
		return err
	}
	// Two imports would deadlock over what they share. And plans that were made
	// for small tables would scan them whole for every row while they grow.
	_, err = l.tx.Exec(ctx, `
		select pg_advisory_xact_lock(hashtext('benchd import'));
		set local enable_seqscan = off; set local jit = off; discard plans`)
	return err
}

func (l *loader) rollback(ctx context.Context) {
	if l.tx != nil {
		_ = l.tx.Rollback(ctx) // the connection is closed if this fails, which does the same
	}
}

func (l *loader) commit(ctx context.Context) error {
	if l.tx == nil {
		return nil
	}
	// The keys go last, since a measuring host would have to wait for them.
	var w writer
	w.conditionKeys([]receipts.Receipt{{Conditions: l.classes}})
	if err := l.tx.SendBatch(ctx, &w.statements).Close(); err != nil {
		return err
	}
	return l.tx.Commit(ctx)
}

func (l *loader) load(ctx context.Context, chunk []bulkRow) error {
	if l.tx == nil {
		if err := l.begin(ctx); err != nil {
			return err
		}
	}
	fresh, err := l.earlier.sift(ctx, l.tx, chunk, &l.counts)
	if err != nil {
		return err
	}
	if len(l.ids) > mostRemembered || len(l.runs) > mostRemembered {
		clear(l.ids)
		clear(l.runs)
	}
	if err := l.storeShared(ctx, fresh); err != nil {
		return err
	}
	if err := l.copyReceipts(ctx, fresh); err != nil {
		return err
	}
	return l.storeRemarks(ctx, chunk, fresh)
}

// storeShared stores the runs and the parts of the rows, and learns their IDs.
func (l *loader) storeShared(ctx context.Context, rows []*bulkRow) error {
	w := writer{queued: map[key]bool{}}
	queue := func(table string, name key, p *part) {
		w.once(p)
		l.ids[name] = 0
		w.statements.Queue(`select id from benchd_private.`+table+` where key = $1`, p.key).QueryRow(func(row pgx.Row) error {
			var id int32
			err := row.Scan(&id)
			l.ids[name] = id
			return err
		})
	}
	isNew := func(name key) bool {
		_, seen := l.ids[name]
		return !seen
	}
	for _, row := range rows {
		if _, seen := l.runs[row.Run]; !seen {
			l.queueRun(&w, row.run())
		}
		if isNew(row.workload) || isNew(row.context) {
			for name := range row.Conditions {
				l.classes[name] = string(receipts.ClassOf(name))
			}
		}
		if isNew(row.workload) {
			queue("workloads", row.workload, workloadOf(row.Receipt))
		}
		if isNew(row.context) {
			queue("contexts", row.context, contextOf(row.Receipt))
		}
		if row.command != nil && isNew(row.command.key) {
			queue("commands", row.command.key, row.command)
		}
		if row.form != nil && isNew(row.form.key) {
			queue("forms", row.form.key, row.form)
		}
		w.once(row.output)
	}
	return l.tx.SendBatch(ctx, &w.statements).Close()
}

func (l *loader) queueRun(w *writer, run receipts.Run) {
	l.runs[run.ID] = storedRun{}
	w.run(run)
	w.statements.Queue(`select id, kind from benchd_private.runs where name = $1`, run.ID).QueryRow(func(row pgx.Row) error {
		var stored storedRun
		err := row.Scan(&stored.id, &stored.kind)
		l.runs[run.ID] = stored
		return err
	})
}

func (row *bulkRow) run() receipts.Run {
	if row.RunDetails == nil {
		return receipts.ImportedRunOf(row.Receipt, time.Now())
	}
	run := row.RunDetails.Run
	run.ID = row.Run
	return run
}

var receiptColumns = []string{
	"id", "digest", "run_id", "workload_id", "context_id", "command_id", "form_id", "output_key", "round", "measured_at",
	"label", "status", "reason", "value", "samples", "peak_mem_gb", "mfu_percent", "note", "warnings", "figures",
}

func (l *loader) copyReceipts(ctx context.Context, rows []*bulkRow) error {
	for _, row := range rows {
		kind := receipts.ImportedRun
		if row.RunDetails != nil {
			kind = row.RunDetails.Kind
		}
		// Else results from elsewhere could pass for rounds that benchd shuffled.
		if stored := l.runs[row.Run].kind; stored != kind {
			return &QueryError{fmt.Sprintf(`a receipt of kind %s cannot join the run %q, which is of kind %s; give it another "run", or none`,
				kind, row.Run, stored)}
		}
	}
	if len(rows) == 0 {
		return nil
	}
	idOf := func(p *part) any {
		if p == nil {
			return nil
		}
		return l.ids[p.key]
	}
	values := make([]any, 0, len(receiptColumns))
	_, err := l.tx.CopyFrom(ctx, pgx.Identifier{"benchd_private", "receipts"}, receiptColumns, pgx.CopyFromSlice(len(rows), func(i int) ([]any, error) {
		r := rows[i]
		var output any
		if r.output != nil {
			output = r.output.key
		}
		return append(values[:0], r.ID, r.digest, l.runs[r.Run].id, l.ids[r.workload], l.ids[r.context], idOf(r.command), idOf(r.form), output,
			r.Round, r.MeasuredAt, text(r.Label), string(r.Status), text(r.Reason), r.Value, list(r.Samples), r.PeakMemGB, r.MFUPercent,
			text(r.Note), list(r.Warnings), r.figures), nil
	}))
	return err
}

// storeRemarks stores what is said about receipts afterwards: ab's verdicts,
// retractions and a run's end. A later export brings them to known receipts too.
func (l *loader) storeRemarks(ctx context.Context, chunk []bulkRow, fresh []*bulkRow) error {
	var statements pgx.Batch
	l.earlier.retract(&statements)
	previous := ""
	for i := range chunk {
		row := &chunk[i]
		if details := row.RunDetails; details != nil && details.Kind != receipts.ImportedRun {
			if details.FinishedAt != nil && row.Run != previous {
				statements.Queue(finishRun, row.Run, details.FinishedAt, details.Interrupted)
			}
			queueFindings(&statements, row.Run, details.Findings)
		}
		previous = row.Run
		for _, x := range row.Retractions {
			statements.Queue(`
				update benchd_private.retractions set undone_at = $3
				where receipt_id = $1 and retracted_at = $2 and undone_at is null and $3::timestamptz is not null`, row.ID, x.RetractedAt, x.UndoneAt)
			statements.Queue(`
				insert into benchd_private.retractions (receipt_id, reason, retracted_by, retracted_at, undone_at) select $1, $2, $3, $4, $5
				where not exists (select from benchd_private.retractions where receipt_id = $1 and retracted_at = $4) on conflict do nothing`,
				row.ID, receipts.Storable(x.Reason), receipts.Storable(x.RetractedBy), x.RetractedAt, x.UndoneAt)
		}
	}
	for _, row := range fresh {
		if row.Retracted != "" && len(row.Retractions) == 0 {
			statements.Queue(`insert into benchd_private.retractions (receipt_id, reason, retracted_by) values ($1, $2, 'import') on conflict do nothing`,
				row.ID, receipts.Storable(row.Retracted))
		}
	}
	return l.tx.SendBatch(ctx, &statements).Close()
}

const finishRun = `update benchd_private.runs set finished_at = $2, interrupted = $3 where name = $1 and finished_at is null`

func queueFindings(statements *pgx.Batch, run string, findings []receipts.Finding) {
	for position, finding := range findings {
		statements.Queue(`
			insert into benchd_private.verdicts (run_id, position, report_rows, base_receipts, candidate_receipts, comparison)
			select id, $2, $3, coalesce($4, '{}'::text[]), coalesce($5, '{}'::text[]), $6 from benchd_private.runs where name = $1
			on conflict do nothing`,
			run, position, len(findings),
			slices.Sorted(slices.Values(finding.BaseReceipts)), slices.Sorted(slices.Values(finding.CandidateReceipts)), finding.Comparison)
	}
}
