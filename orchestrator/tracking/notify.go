package tracking

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/orchestrator/tracking/webhook"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	// An alert waits for its confirmation and its bisection, so that one message
	// has the whole answer, but no longer than longestHold.
	longestHold = 6 * time.Hour
	// A webhook that was set up later than newsFor after an alert is not told of it.
	newsFor = 24 * time.Hour
	// Tries come ever more slowly, up to longestPause apart, and end after mostTries.
	longestPause = time.Hour
	mostTries    = 84
)

// A Delivery is one try at telling a webhook of an alert.
type Delivery struct {
	Alert   int64
	Channel string
	// Err is nil if it was taken. It never holds the URL.
	Err error
	// Pause is the time until the next try.
	Pause time.Duration
}

// Notify makes the deliveries that are due. What it owes is kept in the
// database, so any process that has the webhook goes on after a restart. A
// message is sent twice only if a process dies between sending and noting it.
func Notify(ctx context.Context, db *store.Store, hooks []webhook.Hook) (tried []Delivery, err error) {
	for _, hook := range hooks {
		// One slow night on which nothing changed on the machine wakes no one.
		_, err := db.Pool().Exec(ctx, `
			insert into benchd_private.deliveries (alert_id, channel)
			select a.id, $1 from benchd_private.alerts a
			where a.state in ('open', 'confirmed') and a.updated_at > now() - $2::interval
				and (a.awaits is null or a.raised_at < now() - $3::interval)
				and not (a.blame is not distinct from 'machine' and a.changed = '{}'
					and not exists (select from benchd_private.alert_series m where m.alert_id = a.id and not m.provisional))
				and not exists (select from benchd_private.deliveries d where d.alert_id = a.id and d.channel = $1)
			on conflict do nothing`, hook.Channel, newsFor, longestHold)
		for err == nil {
			var delivery Delivery
			if delivery, err = deliverNext(ctx, db, hook); err == nil {
				// A webhook that has just failed is left in peace.
				if tried = append(tried, delivery); delivery.Err != nil {
					break
				}
			}
		}
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return tried, err
		}
	}
	return tried, nil
}

func deliverNext(ctx context.Context, db *store.Store, hook webhook.Hook) (Delivery, error) {
	delivery := Delivery{Channel: hook.Channel}
	var attempts int
	// Putting off the next try keeps other processes away meanwhile.
	err := db.Pool().QueryRow(ctx, `
		update benchd_private.deliveries set attempts = attempts + 1, next_try_at = now() + $2::interval
		where channel = $1 and alert_id = (
			select d.alert_id from benchd_private.deliveries d join benchd_private.alerts a on a.id = d.alert_id
			where d.channel = $1 and d.delivered_at is null and d.next_try_at <= now() and d.attempts < $3 and a.state in ('open', 'confirmed')
			order by d.next_try_at, d.alert_id limit 1 for update of d skip locked)
		returning alert_id, attempts`, hook.Channel, 3*webhook.Timeout, mostTries).Scan(&delivery.Alert, &attempts)
	if err != nil {
		return delivery, err
	}
	// Once it is under way, a stop would leave it unknown whether it arrived.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*webhook.Timeout)
	defer cancel()
	alert, err := Alert(ctx, db, delivery.Alert)
	if err != nil {
		return delivery, err
	}
	var cause *string
	var asked time.Duration
	if asked, delivery.Err = hook.Send(ctx, alert); delivery.Err != nil {
		delivery.Pause, cause = min(max(time.Second<<min(attempts-1, 20), asked), longestPause), new(delivery.Err.Error())
	}
	_, err = db.Pool().Exec(ctx, `
		update benchd_private.deliveries set error = $3, delivered_at = case when $3::text is null then now() end, next_try_at = now() + $4::interval
		where alert_id = $1 and channel = $2`, delivery.Alert, hook.Channel, cause, delivery.Pause)
	if err != nil {
		return delivery, fmt.Errorf("noting a delivery: %w", err)
	}
	return delivery, nil
}
