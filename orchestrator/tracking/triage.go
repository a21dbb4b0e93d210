package tracking

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// longestNote is in bytes.
const longestNote = 4096

// A Decision is what a person adds to an alert's history.
type Decision struct {
	// State is nil for a note that leaves the state alone.
	State    *receipts.AlertState
	Note, By string
	// Seen is how long the history was when the person read it, or nil if that is not known.
	Seen *int
}

// ErrOvertaken is the answer to a decision whose maker has not seen the alert's latest change of state.
var ErrOvertaken = errors.New("the alert's state has changed since it was read")

// Triage records a decision. One that has already been recorded since Seen is not recorded again.
func Triage(ctx context.Context, db *store.Store, id int64, d Decision) error {
	switch {
	case d.State != nil && !slices.Contains(receipts.AlertStates(), *d.State):
		return &store.QueryError{Message: fmt.Sprintf("%q is no state of an alert; choose from open, confirmed, dismissed, accepted and fixed", *d.State)}
	case d.State == nil && d.Note == "":
		return &store.QueryError{Message: "the note is empty; write one, or choose a state"}
	case len(d.Note) > longestNote:
		return &store.QueryError{Message: fmt.Sprintf("a note may have at most %d bytes; shorten it", longestNote)}
	}
	d.Note, d.By = receipts.Storable(d.Note), receipts.Storable(d.By)
	return pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
		var state receipts.AlertState
		err := tx.QueryRow(ctx, `select state from benchd_private.alerts where id = $1 and state <> 'suspect' for update`, id).Scan(&state)
		if err != nil {
			return orNoAlert(err, id)
		}
		var history []receipts.AlertEvent
		if err := tx.QueryRow(ctx, `select history from benchd.alerts where id = $1`, id).Scan(&history); err != nil {
			return err
		}
		if recorded, err := d.against(history); recorded || err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `
			with changed as (update benchd_private.alerts set state = $2, updated_at = now() where id = $1 and $5)
			insert into benchd_private.alert_events (alert_id, state, set_by, note) values ($1, $2, $3, nullif($4, ''))`,
			id, lo.FromPtrOr(d.State, state), d.By, d.Note, d.State != nil)
		return err
	})
}

// against holds a decision against the events that its maker has not seen.
func (d Decision) against(history []receipts.AlertEvent) (recorded bool, err error) {
	if d.Seen == nil {
		return false, nil
	}
	for i := max(0, *d.Seen); i < len(history); i++ {
		switch event := history[i]; {
		case event.By == d.By && lo.FromPtr(event.Note) == d.Note && event.State == lo.FromPtrOr(d.State, event.State):
			return true, nil
		case d.State != nil && (i == 0 || event.State != history[i-1].State):
			err = ErrOvertaken
		}
	}
	return false, err
}
