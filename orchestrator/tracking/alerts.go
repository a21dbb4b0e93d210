package tracking

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// An AlertFilter says which alerts to read. Its zero value reads all.
type AlertFilter struct {
	States []receipts.AlertState
	Kinds  []receipts.AlertKind
	// Series is the ID of a series that the alert has to cover.
	Series string
	// ClosedSince leaves out the alerts that stopped being active before then.
	ClosedSince time.Time
	// Limit is the most alerts to read; 0 reads all.
	Limit int
}

// Alerts returns the matching alerts: the active ones first, and then the newest.
func Alerts(ctx context.Context, db *store.Store, filter AlertFilter) ([]receipts.Alert, error) {
	rows, _ := db.Pool().Query(ctx, `
		select to_json(shown) from (
			select id, state in ('open', 'confirmed') as active from benchd_private.alerts a
			where state <> 'suspect' and (state in ('open', 'confirmed') or updated_at >= $4)
				and (coalesce($1::text[], '{}') = '{}' or state = any($1)) and (coalesce($2::text[], '{}') = '{}' or kind = any($2))
				and ($3 = '' or exists (select from benchd_private.alert_series m where m.alert_id = a.id and m.series::text = $3))
			order by 2 desc, 1 desc limit nullif($5::bigint, 0)) chosen
		join benchd.alerts shown using (id) order by chosen.active desc, id desc`,
		filter.States, filter.Kinds, receipts.Storable(filter.Series), filter.ClosedSince, filter.Limit)
	return pgx.AppendRows([]receipts.Alert{}, rows, pgx.RowTo[receipts.Alert])
}

// Alert returns one alert. If there is none, the error is a store.QueryError.
func Alert(ctx context.Context, db *store.Store, id int64) (alert receipts.Alert, err error) {
	err = db.Pool().QueryRow(ctx, `select to_json(a) from benchd.alerts a where id = $1`, id).Scan(&alert)
	return alert, orNoAlert(err, id)
}

func orNoAlert(err error, id int64) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return &store.QueryError{Message: fmt.Sprintf(`there is no alert %d; "benchd alerts --all" lists them`, id)}
	}
	return err
}

// SetAlertState records a person's decision, and returns the alert as it is then.
func SetAlertState(ctx context.Context, db *store.Store, id int64, state receipts.AlertState, note, by string) (receipts.Alert, error) {
	if err := Triage(ctx, db, id, Decision{State: &state, Note: note, By: by}); err != nil {
		return receipts.Alert{}, err
	}
	return Alert(ctx, db, id)
}
