package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/benchd-dev/benchd/receipts"
)

// Save stores a batch in one transaction and one round trip. The end of a run
// also applies the retention.
func (s *Store) Save(ctx context.Context, batch receipts.Batch) error {
	err := s.save(ctx, batch)
	if err == nil && batch.Run.FinishedAt != nil {
		// The batch is safe whatever comes of this, and the next run's end tries again.
		_, _ = s.pruneOutputs(ctx)
		s.Summarise(ctx)
	}
	return err
}

func (s *Store) save(ctx context.Context, batch receipts.Batch) error {
	w := writer{queued: map[key]bool{}}
	w.run(batch.Run)
	// The keys go first and in one order, so that two hosts cannot deadlock over them.
	w.conditionKeys(batch.Receipts)
	for _, receipt := range batch.Receipts {
		if err := w.receipt(batch.Run, receipt); err != nil {
			return err
		}
	}
	queueFindings(&w.statements, batch.Run.ID, batch.Findings)
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	if !s.pooled {
		// A run's opening batch takes this work out of the gap after its first launch.
		for _, sql := range []string{insertWorkload, insertContext, insertCommand, insertForm, insertOutput, insertReceipt} {
			if _, err := conn.Conn().Prepare(ctx, sql, sql); err != nil {
				return err
			}
		}
	}
	err = conn.SendBatch(ctx, &w.statements).Close()
	const readOnly = "25006"
	switch pg, ok := errors.AsType[*pgconn.PgError](err); {
	case ok && pg.Code == readOnly:
		// After a failover, only a new connection finds the server that can write.
		_ = conn.Conn().Close(ctx)
	case ok && pg.ConstraintName == "receipts_pkey":
		// Either another process stored the same batch at this moment, in which
		// case there is now nothing to add, or an ID is in use for other content.
		if err = conn.SendBatch(ctx, &w.statements).Close(); err != nil {
			return fmt.Errorf("a different receipt is stored under the same ID: %s", pg.Detail)
		}
	}
	return err
}

// A writer queues the statements of one batch.
type writer struct {
	statements pgx.Batch
	queued     map[key]bool
}

// once queues a part's statement unless it has been, and returns the part's key.
func (w *writer) once(p *part) *key {
	if p == nil {
		return nil
	}
	if !w.queued[p.key] {
		w.queued[p.key] = true
		w.statements.Queue(p.insert, append([]any{p.key}, p.values...)...)
	}
	return &p.key
}

func (w *writer) run(run receipts.Run) {
	command := make([]string, len(run.Command))
	for i, arg := range run.Command {
		command[i] = receipts.Storable(arg)
	}
	w.statements.Queue(`
		insert into benchd_private.runs (name, kind, sweep, file, source, command, host, note, rounds, label_keys, started_at)
		select $1, $2, $3, $4, $5, $6, $7, $8, nullif($9, 0), coalesce($10, '{}'::text[]), $11
		where not exists (select from benchd_private.runs where name = $1) on conflict do nothing`,
		run.ID, run.Kind, text(run.Sweep), text(run.File), text(run.Source), list(command), text(run.Host), text(run.Note),
		run.Rounds, run.LabelKeys, run.StartedAt)
	if run.FinishedAt != nil {
		w.statements.Queue(finishRun, run.ID, run.FinishedAt, run.Interrupted)
	}
}

func (w *writer) conditionKeys(all []receipts.Receipt) {
	seen := receipts.Conditions{}
	for _, receipt := range all {
		for name := range receipt.Conditions {
			seen[name] = string(receipts.ClassOf(name))
		}
	}
	w.statements.Queue(`
		insert into benchd_private.condition_keys (key, class) select key, value from jsonb_each_text($1) order by key
		on conflict do nothing`, seen)
}

const insertReceipt = `
	insert into benchd_private.receipts (id, digest, run_id, workload_id, context_id, command_id, form_id, output_key, round, measured_at,
		label, status, reason, value, samples, peak_mem_gb, mfu_percent, note, warnings, figures)
	select $1, $2, (select id from benchd_private.runs where name = $3), (select id from benchd_private.workloads where key = $4),
		(select id from benchd_private.contexts where key = $5), (select id from benchd_private.commands where key = $6),
		(select id from benchd_private.forms where key = $7), $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20
	where not exists (select from benchd_private.receipts where id = $1 and digest = $2)`

func (w *writer) receipt(run receipts.Run, r receipts.Receipt) error {
	if r.ID == "" || r.Run != run.ID {
		return fmt.Errorf("receipt %q is not a sealed receipt of run %s", r.ID, run.ID)
	}
	digest, err := r.Digest()
	if err != nil {
		return err
	}
	form, figures := formOf(r)
	w.statements.Queue(insertReceipt,
		r.ID, key(digest[:16]), run.ID, w.once(workloadOf(r)), w.once(contextOf(r)), w.once(commandOf(r)), w.once(form), w.once(outputOf(r)),
		r.Round, r.MeasuredAt, text(r.Label), r.Status, text(r.Reason), r.Value, list(r.Samples), r.PeakMemGB, r.MFUPercent,
		text(r.Note), list(r.Warnings), figures)
	return nil
}
