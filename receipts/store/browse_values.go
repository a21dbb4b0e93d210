package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
)

// MostChoices is the length of a menu. A query returns one value more, to show that there are others.
const MostChoices = 500

// Choices returns the first stored values of the conditions model, quant, test, gpu, host and backends.
func (s *Store) Choices(ctx context.Context) (choices map[string][]string, err error) {
	err = s.pool.QueryRow(ctx, `
		select coalesce(jsonb_object_agg(key, choices[:$1]), '{}') from (
			select key, array_agg(value order by value) as choices from (
				select case when model is not null then 'model' when quant is not null then 'quant' when test is not null then 'test'
						when gpu is not null then 'gpu' else 'host' end as key,
					coalesce(model, quant, test, gpu, host) as value
				from benchd_private.workloads group by grouping sets (model, quant, test, gpu, host)
				union all
				select distinct 'backends', conditions ->> 'backends' from benchd_private.contexts) found
			where value is not null group by key) by_key`, MostChoices+1).Scan(&choices)
	return choices, err
}

// VaryingKeys returns the conditions that have several stored values. It looks for
// those that are not in sought only among the newest 300 workloads or contexts.
func (s *Store) VaryingKeys(ctx context.Context, sought []string) ([]string, error) {
	varies := func(table string) string {
		table = "benchd_private." + table
		differs := ` where conditions ->> k.key <> (select conditions ->> k.key from %s where conditions ? k.key limit 1))`
		newest := `(select conditions from ` + table + ` order by id desc limit 300) newest`
		return fmt.Sprintf(`case when k.key = any($1) then exists (select from %s`+differs+` else exists (select from %s`+differs+` end`, table, table, newest, newest)
	}
	rows, _ := s.pool.Query(ctx, `
		select key from benchd_private.condition_keys k
		where case when class in ('workload', 'machine') then `+varies("workloads")+` else `+varies("contexts")+` end`, sought)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// A Value is one that a condition has.
type Value struct {
	Text string
	// Since is the start of the run that first stored it. It is known only for a dated build or environment.
	Since *time.Time
}

// Values returns the values of a condition that were stored last.
func (s *Store) Values(ctx context.Context, key string) ([]Value, error) {
	table, since := "workloads", "null::timestamptz"
	if class := receipts.ClassOf(key); class == receipts.Build || class == receipts.Environment {
		table, since = "contexts", `(
			select run.started_at from benchd_private.receipts r join benchd_private.runs run on run.id = r.run_id
			where r.context_id = found.first and r.measured_at is not null limit 1)`
	}
	rows, _ := s.pool.Query(ctx, `
		select value, `+since+` from (
			select conditions ->> $1 as value, min(id) as first from benchd_private.`+table+` where conditions ? $1 group by 1 order by 2 desc limit $2) found`,
		receipts.Storable(key), MostChoices+1)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Value])
}

// A Mention is a stored value in which a word occurs.
type Mention struct{ Key, Value string }

// Mentions looks for a word, in any case, in the values that name things. Whole values come first, and at most 200 of each key.
func (s *Store) Mentions(ctx context.Context, word string) ([]Mention, error) {
	rows, _ := s.pool.Query(ctx, `
		with named (rank, key, value) as (
			select distinct own.* from (
				select model, quant, test, gpu, host, conditions ->> 'cpu', conditions ->> 'attention', conditions ->> 'precision', conditions ->> 'shape'
				from benchd_private.workloads offset 0) w (model, quant, test, gpu, host, cpu, attention, precise, shape),
				lateral (values (1, 'model', model), (2, 'quant', quant), (3, 'test', test), (7, 'gpu', gpu), (8, 'host', host), (9, 'cpu', cpu),
					(10, 'attention', attention), (11, 'precision', precise), (12, 'shape', shape)) own
			-- Most rows can be passed over before they are taken apart.
			where strpos(lower(concat(model, quant, test, gpu, host, cpu, attention, precise, shape)), lower($1)) > 0
			union all
			select distinct own.* from (
				select distinct conditions ->> 'build', conditions ->> 'commit', conditions ->> 'backends', conditions ->> 'driver'
				from benchd_private.contexts) c (build, commit, backends, driver),
				lateral (values (4, 'build', c.build), (5, 'commit', c.commit), (6, 'backends', c.backends), (13, 'driver', c.driver)) own
			union all
			select distinct own.* from benchd_private.runs, lateral (values (14, 'sweep', sweep), (15, 'run', name::text collate "default")) own)
		select key, value from (
			select *, row_number() over (partition by key order by length(value), value) as place from named where strpos(lower(value), lower($1)) > 0) found
		where place <= 200 order by lower(value) <> lower($1), rank, place`, receipts.Storable(word))
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Mention])
}

// ExactMentions is Mentions for the values that are the very word. Indexes find those.
func (s *Store) ExactMentions(ctx context.Context, word string) ([]Mention, error) {
	rows, _ := s.pool.Query(ctx, `
		select key, $1::text
		from unnest('{model,quant,test,build,commit,backends,gpu,host,cpu,attention,precision,shape,driver,sweep,run}'::text[]) with ordinality as keys (key, rank)
		where benchd_private.matches_any(array[row(key, $1, null)::benchd_private.term], resolve => true) order by rank`, receipts.Storable(word))
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Mention])
}

// Has reports whether a receipt matches.
func (s *Store) Has(ctx context.Context, selector receipts.Selector) (found bool, err error) {
	err = s.pool.QueryRow(ctx, `select benchd_private.matches_any(benchd_private.terms($1), resolve => true)`, receipts.Storable(selector.String())).Scan(&found)
	return found, asked(err)
}
