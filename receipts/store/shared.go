package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/benchd-dev/benchd/receipts"
)

// A storedRow is a row of the table receipts, with the keys of what it shares.
// Looking those parts up once costs far less than joining them to every row.
type storedRow struct {
	receipts.Record
	workload, context, command, form int32
	figures                          string
	digest                           key
	output                           *key
}

// rowColumns are what scanRow reads of a receipt named r, before its retractions as JSON.
const rowColumns = `
	r.id, (select name from benchd_private.runs where id = r.run_id), r.round, r.measured_at, coalesce(r.label, ''), r.status, coalesce(r.reason, ''),
	r.value, coalesce(r.samples, '{}'), r.peak_mem_gb, r.mfu_percent, coalesce(r.note, ''), coalesce(r.warnings, '{}'),
	coalesce((select reason from benchd_private.retractions where receipt_id = r.id and undone_at is null), ''),
	r.workload_id, r.context_id, coalesce(r.command_id, 0), coalesce(r.form_id, 0), coalesce(r.figures, ''), r.digest, r.output_key`

func scanRow(row pgx.CollectableRow) (r storedRow, _ error) {
	err := row.Scan(&r.ID, &r.Run, &r.Round, &r.MeasuredAt, &r.Label, (*string)(&r.Status), &r.Reason,
		&r.Value, &r.Samples, &r.PeakMemGB, &r.MFUPercent, &r.Note, &r.Warnings, &r.Retracted,
		&r.workload, &r.context, &r.command, &r.form, &r.figures, &r.digest, &r.output, &r.Retractions)
	inUTC(r.MeasuredAt)
	for i := range r.Retractions {
		inUTC(&r.Retractions[i].RetractedAt, r.Retractions[i].UndoneAt)
	}
	return r, err
}

func inUTC(moments ...*time.Time) {
	for _, moment := range moments {
		if moment != nil {
			*moment = moment.UTC()
		}
	}
}

// A session is a Querier that can do the rest of what a pool and a transaction both can.
type session interface {
	Querier
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

// mostPartsKept bounds the rows of one table that are remembered between batches.
const mostPartsKept = 10_000

// sharedParts makes whole receipts of stored rows.
type sharedParts struct {
	db         session
	withOutput bool
	// cells, unless nil, lets the receipts of one cell share their Conditions.
	cells map[[2]int32]receipts.Conditions

	workloads sharedRows[storedWorkload]
	contexts  sharedRows[storedContext]
	commands  sharedRows[storedCommand]
	forms     sharedRows[storedForm]

	// These are of the last receipt, since those of one launch come together.
	outputKey key
	output    receipts.Receipt
}

type (
	storedWorkload struct {
		Conditions   receipts.Conditions
		Metric, Lane string
		Better       receipts.Direction
	}
	storedContext struct{ Conditions receipts.Conditions }
	storedCommand struct {
		Argv, Env []string
		Origin    map[string]any
	}
	storedForm struct {
		Names []string
		Fixed map[string]any
	}
)

// sharedRows are rows of one table, by their id.
type sharedRows[T any] map[int32]*T

// request queues the lookup of the rows that a batch refers to, and that are not yet known.
func (known *sharedRows[T]) request(queries *pgx.Batch, table, columns string, batch []storedRow, idOf func(*storedRow) int32) {
	if *known == nil || len(*known) > mostPartsKept {
		*known = sharedRows[T]{}
	}
	var missing []int32
	for i := range batch {
		if id := idOf(&batch[i]); id != 0 && (*known)[id] == nil {
			missing = append(missing, id)
		}
	}
	if slices.Sort(missing); len(missing) == 0 {
		return
	}
	missing = slices.Compact(missing)
	queries.Queue(`select `+columns+` from benchd_private.`+table+` where id = any($1) order by id`, missing).Query(func(rows pgx.Rows) error {
		found, err := pgx.CollectRows(rows, pgx.RowToAddrOfStructByPos[T])
		if err == nil && len(found) != len(missing) {
			return fmt.Errorf("the table %s has lost rows that receipts refer to; restore a backup", table)
		}
		for i, row := range found {
			(*known)[missing[i]] = row
		}
		return err
	})
}

// each calls visit for the rows of a batch, made whole. They share their lists.
func (p *sharedParts) each(ctx context.Context, batch []storedRow, visit func(*storedRow) error) error {
	var queries pgx.Batch
	p.workloads.request(&queries, "workloads", "conditions, metric, lane, better", batch, func(r *storedRow) int32 { return r.workload })
	p.contexts.request(&queries, "contexts", "conditions", batch, func(r *storedRow) int32 { return r.context })
	p.commands.request(&queries, "commands", "argv, env, origin", batch, func(r *storedRow) int32 { return r.command })
	p.forms.request(&queries, "forms", "names, fixed", batch, func(r *storedRow) int32 { return r.form })
	if queries.Len() > 0 {
		if err := p.db.SendBatch(ctx, &queries).Close(); err != nil {
			return err
		}
	}
	for _, row := range batch {
		p.addParts(&row)
		if err := p.addOutput(ctx, &row); err != nil {
			return err
		}
		if err := visit(&row); err != nil {
			return err
		}
	}
	return nil
}

// fetchedRows is how many receipts a stream holds at a time.
const fetchedRows = 2000

// stream is each for all the rows of a query, in constant memory. db has to be a
// transaction: its cursor leaves the connection free to look up the parts.
func (p *sharedParts) stream(ctx context.Context, query string, visit func(*storedRow) error) error {
	// The planner would else prefer a plan that starts soon to one that ends soon.
	if _, err := p.db.Exec(ctx, "set local cursor_tuple_fraction = 1; declare streamed no scroll cursor for "+query); err != nil {
		return err
	}
	for {
		rows, _ := p.db.Query(ctx, "fetch "+strconv.Itoa(fetchedRows)+" from streamed", pgx.QueryExecModeDescribeExec)
		batch, err := pgx.CollectRows(rows, scanRow)
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			_, err := p.db.Exec(ctx, "close streamed")
			return err
		}
		if err := p.each(ctx, batch, visit); err != nil {
			return err
		}
	}
}

func (p *sharedParts) addParts(r *storedRow) {
	workload := p.workloads[r.workload]
	r.Metric, r.Better, r.Lane = workload.Metric, workload.Better, workload.Lane
	cell := [2]int32{r.workload, r.context}
	if r.Conditions = p.cells[cell]; r.Conditions == nil {
		r.Conditions = workload.Conditions.With(p.contexts[r.context].Conditions)
	}
	if p.cells != nil {
		p.cells[cell] = r.Conditions
	}
	if form := p.forms[r.form]; form != nil {
		r.Observations = form.filled(r.figures)
	}
	if command := p.commands[r.command]; command != nil {
		if r.Command, r.Env = command.Argv, command.Env; r.Observations != nil {
			maps.Copy(r.Observations, command.Origin)
		}
	}
}

// filled does for Go what the function observations does for the SQL views.
func (f *storedForm) filled(figures string) map[string]any {
	observations := make(map[string]any, len(f.Fixed)+len(f.Names)+len(ofOrigin))
	maps.Copy(observations, f.Fixed)
	for _, name := range f.Names {
		var figure string
		figure, figures, _ = strings.Cut(figures, ",")
		observations[name], _ = strconv.ParseFloat(figure, 64) // benchd wrote it
	}
	return observations
}

// addOutput forgets the key of an output that is no longer stored.
func (p *sharedParts) addOutput(ctx context.Context, r *storedRow) error {
	if !p.withOutput || r.output == nil {
		return nil
	}
	if *r.output != p.outputKey {
		var output receipts.Receipt
		err := p.db.QueryRow(ctx, `select stdout, stderr, telemetry from benchd_private.outputs where key = $1`, r.output).
			Scan(&output.Stdout, &output.Stderr, &output.Telemetry)
		if errors.Is(err, pgx.ErrNoRows) {
			r.output = nil
			return nil
		}
		if err != nil {
			return err
		}
		p.outputKey, p.output = *r.output, output
	}
	r.Stdout, r.Stderr, r.Telemetry = p.output.Stdout, p.output.Stderr, p.output.Telemetry
	return nil
}
