package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

// Run returns the run with this ID.
func (s *Store) Run(ctx context.Context, id string) (run receipts.Run, err error) {
	err = s.pool.QueryRow(ctx, `
		select name, kind, coalesce(sweep, ''), coalesce(file, ''), coalesce(source, ''), coalesce(command, '{}'), coalesce(host, ''), coalesce(note, ''),
			started_at, rounds, label_keys, finished_at, interrupted
		from benchd_private.runs where name = $1`, id).
		Scan(&run.ID, &run.Kind, &run.Sweep, &run.File, &run.Source, &run.Command, &run.Host, &run.Note,
			&run.StartedAt, &run.Rounds, &run.LabelKeys, &run.FinishedAt, &run.Interrupted)
	if errors.Is(err, pgx.ErrNoRows) {
		err = &QueryError{fmt.Sprintf("no run has the ID %q", id)}
	}
	return run, err
}

// RunNamed returns the run with this ID, else the newest run of the sweep with
// this name, which is an A/B only if it has no other. With "" it returns the newest run of all that is no A/B.
func (s *Store) RunNamed(ctx context.Context, name string) (receipts.Run, error) {
	var id string
	err := s.pool.QueryRow(ctx, `
		select name from benchd_private.runs run
		where name = $1 or ((sweep = $1 or $1 = '' and kind in ('run', 'import')) and exists (select from benchd_private.receipts where run_id = run.id))
		order by name = $1 desc, kind in ('run', 'import') desc, started_at desc, id desc limit 1`, receipts.Storable(name)).Scan(&id)
	switch {
	case err == nil:
		return s.Run(ctx, id)
	case !errors.Is(err, pgx.ErrNoRows):
		return receipts.Run{}, err
	}
	rows, _ := s.pool.Query(ctx, `
		select distinct unnest(array_remove(array[name, sweep], null))
		from (select name, sweep from benchd_private.runs order by id desc limit 200) newest`)
	known, err := pgx.CollectRows(rows, pgx.RowTo[string])
	switch {
	case err != nil:
		return receipts.Run{}, err
	case name == "" || len(known) == 0:
		return receipts.Run{}, &QueryError{`there is no run yet; make one with "benchd run SWEEP" or "benchd demo"`}
	}
	return receipts.Run{}, &QueryError{fmt.Sprintf("%q is no run's ID, no sweep that has run and no key=value; %s", name, suggest.Hint(name, known))}
}

// LastRunsOfSweeps returns the newest run of each sweep on each host in the last 30 days, A/Bs aside.
func (s *Store) LastRunsOfSweeps(ctx context.Context) ([]receipts.Run, error) {
	rows, _ := s.pool.Query(ctx, `
		select distinct on (sweep, host) name, sweep, coalesce(host, ''), coalesce(file, ''), coalesce(source, '') from benchd_private.runs
		where kind = 'run' and sweep is not null and started_at > now() - interval '30 days' order by sweep, host, started_at desc`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (run receipts.Run, err error) {
		err = row.Scan(&run.ID, &run.Sweep, &run.Host, &run.File, &run.Source)
		return run, err
	})
}

// WallTimes returns how long the newest launches of a sweep took on a host,
// by their command line with NUL between the arguments.
func (s *Store) WallTimes(ctx context.Context, sweep, host string) (map[string]time.Duration, error) {
	rows, _ := s.pool.Query(ctx, `
		select command.argv, avg(split_part(r.figures, ',', array_position(f.names, 'wall_seconds'))::float8)
		from benchd_private.receipts r
		join benchd_private.commands command on command.id = r.command_id
		join benchd_private.forms f on f.id = r.form_id
		where r.run_id in (select id from benchd_private.runs where sweep = $1 and host = $2 and kind = 'run' order by id desc limit 5)
			and 'wall_seconds' = any(f.names)
		group by command.argv`, sweep, host)
	times := map[string]time.Duration{}
	var argv []string
	var seconds float64
	_, err := pgx.ForEachRow(rows, []any{&argv, &seconds}, func() error {
		times[strings.Join(argv, "\x00")] = time.Duration(seconds * float64(time.Second))
		return nil
	})
	return times, err
}

// Interrupt ends a run that is still open.
func Interrupt(ctx context.Context, tx pgx.Tx, run string) error {
	_, err := tx.Exec(ctx, `update benchd_private.runs set finished_at = now(), interrupted = true where name = $1 and finished_at is null`, run)
	return err
}
