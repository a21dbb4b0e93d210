package store

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/benchd-dev/benchd/receipts"
)

// Save stores a batch in one transaction and one round trip.
func (s *Store) Save(ctx context.Context, batch receipts.Batch) error {
	w := writer{queued: map[key]bool{}}
	w.run(batch.Run)
	// The keys go first and in one order, so that two hosts cannot deadlock over them.
	w.conditionKeys(batch.Receipts)
	for _, receipt := range batch.Receipts {
		if err := w.receipt(batch.Run, receipt); err != nil {
			return err
		}
	}
	for position, finding := range batch.Findings {
		w.statements.Queue(`
			insert into benchd_private.verdicts (run_id, position, report_rows, base_receipts, candidate_receipts, comparison)
			select id, $2, $3, coalesce($4, '{}'::text[]), coalesce($5, '{}'::text[]), $6 from benchd_private.runs where name = $1
			on conflict do nothing`,
			batch.Run.ID, position, len(batch.Findings),
			slices.Sorted(slices.Values(finding.BaseReceipts)), slices.Sorted(slices.Values(finding.CandidateReceipts)), finding.Comparison)
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	// A run's opening batch takes this work out of the gap after its first launch.
	for _, sql := range []string{insertWorkload, insertContext, insertCommand, insertOutput, insertReceipt} {
		if _, err := conn.Conn().Prepare(ctx, sql, sql); err != nil {
			return err
		}
	}
	err = conn.SendBatch(ctx, &w.statements).Close()
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.ConstraintName == "receipts_pkey" {
		// Either another process stored the same batch at this moment, in which
		// case there is now nothing to add, or an ID is in use for other content.
		if err = conn.SendBatch(ctx, &w.statements).Close(); err != nil {
			return fmt.Errorf("a different receipt is stored under the same ID: %s", pg.Detail)
		}
	}
	return err
}

// A key identifies content that is stored once. It goes into a uuid column.
type key = [16]byte

func keyOf(parts ...any) key {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(parts) // strings, and lists and maps of them, always encode
	return key(hash.Sum(nil))
}

// A writer queues the statements of one batch. Those for tables with an
// identity test "not exists" first, as a conflict alone would use up an ID.
type writer struct {
	statements pgx.Batch
	queued     map[key]bool
}

// once queues a statement whose first argument is the key of its content.
func (w *writer) once(k key, sql string, args ...any) {
	if !w.queued[k] {
		w.queued[k] = true
		w.statements.Queue(sql, append([]any{k}, args...)...)
	}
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
		w.statements.Queue(`update benchd_private.runs set finished_at = $2, interrupted = $3 where name = $1 and finished_at is null`,
			run.ID, run.FinishedAt, run.Interrupted)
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

const (
	insertWorkload = `
		insert into benchd_private.workloads (key, series, metric, better, lane, conditions, significant)
		select $1, $2, $3, $4, $5, $6, $7
		where not exists (select from benchd_private.workloads where key = $1) on conflict do nothing`
	insertContext = `
		insert into benchd_private.contexts (key, conditions) select $1, $2
		where not exists (select from benchd_private.contexts where key = $1) on conflict do nothing`
	insertCommand = `
		insert into benchd_private.commands (key, argv, env) select $1, $2, $3
		where not exists (select from benchd_private.commands where key = $1) on conflict do nothing`
	insertOutput  = `insert into benchd_private.outputs (key, stdout, stderr) values ($1, $2, $3) on conflict do nothing`
	insertReceipt = `
		insert into benchd_private.receipts (id, digest, run_id, workload_id, context_id, command_id, output_key, round, measured_at,
			label, status, reason, value, samples, peak_mem_gb, mfu_percent, note, warnings, observations)
		select $1, $2, (select id from benchd_private.runs where name = $3), (select id from benchd_private.workloads where key = $4),
			(select id from benchd_private.contexts where key = $5), (select id from benchd_private.commands where key = $6),
			$7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19
		where not exists (select from benchd_private.receipts where id = $1 and digest = $2)`
)

func (w *writer) receipt(run receipts.Run, r receipts.Receipt) error {
	if r.ID == "" || r.Run != run.ID {
		return fmt.Errorf("receipt %q is not a sealed receipt of run %s", r.ID, run.ID)
	}
	digest, err := r.Digest()
	if err != nil {
		return err
	}

	named := r.Conditions.Of(receipts.Workload, receipts.Machine)
	significant := named.Significant()
	workload := keyOf("workload", named, r.Metric, r.Better, r.Lane)
	w.once(workload, insertWorkload,
		keyOf(significant, r.Metric, r.Better, r.Lane), r.Metric, r.Better, r.Lane, named, significant)

	changing := r.Conditions.Of(receipts.Build, receipts.Environment)
	surroundings := keyOf("context", changing)
	w.once(surroundings, insertContext, changing)

	var command, output *key
	if len(r.Command)+len(r.Env) > 0 {
		command = new(keyOf("command", r.Command, r.Env))
		w.once(*command, insertCommand,
			append([]string{}, r.Command...), append([]string{}, r.Env...))
	}
	if r.Stdout != "" || r.Stderr != "" {
		output = new(keyOf("output", r.Stdout, r.Stderr))
		w.once(*output, insertOutput,
			r.Stdout, r.Stderr)
	}

	var observations any
	if len(r.Observations) > 0 {
		observations = r.Observations
	}
	w.statements.Queue(insertReceipt,
		r.ID, key(digest[:16]), run.ID, workload, surroundings, command, output, r.Round, r.MeasuredAt,
		text(r.Label), r.Status, text(r.Reason), r.Value, list(r.Samples), r.PeakMemGB, r.MFUPercent, text(r.Note), list(r.Warnings), observations)
	return nil
}

// text and list store what is empty as NULL.
func text(s string) *string {
	if s == "" {
		return nil
	}
	return new(receipts.Storable(s))
}

func list[T any](items []T) []T {
	if len(items) == 0 {
		return nil
	}
	return items
}
