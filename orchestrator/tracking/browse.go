package tracking

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// An AlertEntry is a line of the list of alerts. It leaves out the steps, of
// which a new driver gives one alert thousands.
type AlertEntry struct {
	ID          int64
	State       receipts.AlertState
	Summary     string
	Sweep, Host *string
	At          time.Time
	Series      int
}

// BrowseAlerts returns a stretch of the alerts that match a filter's States,
// Kinds and Series: the active ones first, and then the newest.
func BrowseAlerts(ctx context.Context, db *store.Store, filter AlertFilter, offset, limit int) ([]AlertEntry, error) {
	rows, _ := db.Pool().Query(ctx, `
		select id, state, summary, sweep, host, at, (select count(*) from benchd_private.alert_series where alert_id = a.id)
		from (
			select * from benchd_private.alerts
			where state <> 'suspect' and (coalesce($1::text[], '{}') = '{}' or state = any($1)) and (coalesce($2::text[], '{}') = '{}' or kind = any($2))
				and ($3::uuid is null or id in (select alert_id from benchd_private.alert_series where series = $3))
			order by state in ('open', 'confirmed') desc, at desc, id desc offset $4 limit $5) a
		order by state in ('open', 'confirmed') desc, at desc, id desc`, filter.States, filter.Kinds, lo.EmptyableToPtr(receipts.Storable(filter.Series)), offset, limit)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[AlertEntry])
}

// ActiveAlerts counts the alerts that need somebody.
func ActiveAlerts(ctx context.Context, db *store.Store) (open, confirmed int, err error) {
	err = db.Pool().QueryRow(ctx, `
		select count(*) filter (where state = 'open'), count(*) filter (where state = 'confirmed')
		from benchd_private.alerts where state in ('open', 'confirmed')`).Scan(&open, &confirmed)
	return open, confirmed, err
}

// LastFailures returns when each of these series last failed, if an alert says that it has not recovered.
// A launch that crashed before naming its tests leaves no receipt in the series itself.
func LastFailures(ctx context.Context, db *store.Store, series []string) (failures map[string]time.Time, err error) {
	err = db.Pool().QueryRow(ctx, `
		select json_object_agg(series, latest order by latest) from benchd_private.alert_series m join benchd_private.alerts a on a.id = m.alert_id
		where m.series = any($1::uuid[]) and a.kind = 'failed' and m.recovered_at is null`, series).Scan(&failures)
	return failures, err
}

// AlertInBrief is Alert with only so many of its largest steps. It also returns how many it has.
func AlertInBrief(ctx context.Context, db *store.Store, id int64, steps int) (alert receipts.Alert, series int, err error) {
	err = db.Pool().QueryRow(ctx, `
		select to_json(brief), (select count(*) from benchd_private.alert_series where alert_id = $1) from (
			select id, kind, state, summary, sweep, host, at, raised_at, updated_at, blame, commit, changed, conditions,
				confirmation, evidence, bisection, command, note, history, notified_at,
				array(select step from benchd_private.alert_series where alert_id = $1
					order by abs((step ->> 'delta_pct')::float8) desc nulls last, series limit $2) as steps
			from benchd.alerts where id = $1) brief`, id, steps).Scan(&alert, &series)
	if errors.Is(err, pgx.ErrNoRows) {
		err = &store.QueryError{Message: fmt.Sprintf("there is no alert %d", id)}
	}
	return alert, series, err
}
