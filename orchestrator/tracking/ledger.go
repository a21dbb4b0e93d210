package tracking

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// stateSuspect is that of an alert that waits, unseen, for its confirmation.
const stateSuspect receipts.AlertState = "suspect"

// An entry is an alert as a check reads and writes it.
type entry struct {
	receipts.Alert
	members   []member
	marginPct float64
	// awaits is the job whose end it waits for, or "".
	awaits string
}

// members reads those that pass a test on m, an alert's series, and a, the alert.
func (c *checker) members(ctx context.Context, test string, args ...any) ([]member, error) {
	rows, _ := c.tx.Query(ctx, `
		select a.id, a.kind, a.state in ('suspect', 'open', 'confirmed'), case when a.state = 'fixed' then a.updated_at end,
			m.step, m.causes, m.earliest, m.latest, m.provisional, m.recovered_at,
			exists (select from benchd.retractions x where x.id = m.step ->> 'receipt' and x.undone_at is null)
		from benchd_private.alert_series m join benchd_private.alerts a on a.id = m.alert_id where `+test+` order by a.id, m.latest - m.earliest, m.series`, args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m member, err error) {
		err = row.Scan(&m.alert, &m.kind, &m.active, &m.markedFixedAt, &m.step, &m.causes, &m.earliest, &m.latest, &m.provisional, &m.recoveredAt, &m.retracted)
		return m, err
	})
}

// load reads an alert, and keeps people from changing it until the check ends.
func (c *checker) load(ctx context.Context, id int64) (*entry, error) {
	e := &entry{}
	err := c.tx.QueryRow(ctx, `
		select to_jsonb(a) || jsonb_build_object('bisection', (select outcome from benchd_private.bisections where id = a.bisection)),
			margin_pct, coalesce(awaits, '')
		from benchd_private.alerts a where id = $1 for update`, id).Scan(&e.Alert, &e.marginPct, &e.awaits)
	if err == nil {
		e.members, err = c.members(ctx, `a.id = $1`, id)
	}
	return e, err
}

// create stores a new alert, which save then completes.
func (c *checker) create(ctx context.Context, e *entry) error {
	return c.tx.QueryRow(ctx, `
		insert into benchd_private.alerts (kind, state, summary, sweep, host, at, changed, conditions, margin_pct)
		values ($1, 'suspect', '', $2, $3, $4, '{}', '{}', $5) returning id`, e.Kind, e.Sweep, e.Host, e.At, e.marginPct).Scan(&e.ID)
}

// save stores all but an alert's state, and words its summary anew.
func (c *checker) save(ctx context.Context, e *entry) error {
	if len(e.members) > 0 {
		var sets []receipts.Conditions
		e.Steps = nil
		for _, m := range largestFirst(e.members) {
			e.Steps, sets = append(e.Steps, m.step), append(sets, m.step.Conditions)
		}
		var reason string
		err := c.tx.QueryRow(ctx, `
			select coalesce((select case when status = 'ok' and $2 then 'it measured ' || value else reason end from benchd.receipts where id = $1), '')`,
			e.Steps[0].Receipt, e.Steps[0].NFailed > 0).Scan(&reason)
		if err != nil {
			return err
		}
		e.Conditions, e.Summary = receipts.Shared(sets...), report.AlertSummary(e.Alert, reason)
	}
	var bisection *string
	if e.Bisection != nil {
		bisection = &e.Bisection.ID
	}
	_, err := c.tx.Exec(ctx, `
		update benchd_private.alerts set summary = $2, blame = $3, changed = $4, conditions = $5, command = $6, confirmation = $7,
			evidence = $8, bisection = $9, awaits = nullif($10, '') where id = $1`,
		e.ID, e.Summary, e.Blame, e.Changed, e.Conditions, e.Command, e.Confirmation, e.Evidence, bisection, e.awaits)
	return err
}

func largestFirst(members []member) []member {
	return slices.SortedStableFunc(slices.Values(members), func(a, b member) int { return cmp.Compare(b.size(), a.size()) })
}

func (m member) size() float64 {
	if m.step.DeltaPct == nil {
		return 0
	}
	return math.Abs(*m.step.DeltaPct)
}

func (c *checker) saveMembers(ctx context.Context, members []member) error {
	var batch pgx.Batch
	for _, m := range members {
		batch.Queue(`
			insert into benchd_private.alert_series (alert_id, series, step, earliest, latest, provisional, recovered_at, causes)
			values ($1, $2, $3, $4, $5, $6, $7, coalesce($8::bigint[], '{}'))
			on conflict (alert_id, series) do update set step = $3, provisional = $6, recovered_at = $7`,
			m.alert, m.step.Series, m.step, m.earliest, m.latest, m.provisional, m.recoveredAt, m.causes)
	}
	return c.tx.SendBatch(ctx, &batch).Close()
}

// setState records benchd's own decision. An alert is raised when it stops being a suspect.
func (c *checker) setState(ctx context.Context, e *entry, state receipts.AlertState, note string) error {
	if e.State == stateSuspect {
		c.Raised = append(c.Raised, e.ID)
	} else if !state.Active() {
		c.Closed = append(c.Closed, e.ID)
	}
	e.State = state
	_, err := c.tx.Exec(ctx, `
		with changed as (
			update benchd_private.alerts set state = $2, updated_at = now(), raised_at = case when state = 'suspect' then now() else raised_at end
			where id = $1)
		insert into benchd_private.alert_events (alert_id, state, set_by, note) values ($1, $2, 'benchd', nullif($3, ''))`, e.ID, state, note)
	return err
}

// forget removes a suspect that came to nothing.
func (c *checker) forget(ctx context.Context, e *entry) error {
	_, err := c.tx.Exec(ctx, `delete from benchd_private.alerts where id = $1`, e.ID)
	return err
}

// BeginBisection returns the ID of the unfinished one of this search, or with restart or none, records fresh.
func BeginBisection(ctx context.Context, db *store.Store, fresh, search string, restart bool) (id string, err error) {
	err = db.Pool().QueryRow(ctx, `
		with newest as (select id, finished_at from benchd_private.bisections where search = $2 and not $3 order by started_at desc limit 1)
		insert into benchd_private.bisections (id, search) values (coalesce((select id from newest where finished_at is null), $1), $2)
		on conflict (id) do update set search = $2 returning id`, fresh, search, restart).Scan(&id)
	return id, err
}

// EndBisection stores its outcome.
func EndBisection(ctx context.Context, db *store.Store, outcome receipts.Bisection) error {
	_, err := db.Pool().Exec(ctx, `update benchd_private.bisections set finished_at = now(), outcome = $2 where id = $1`, outcome.ID, outcome)
	return err
}
