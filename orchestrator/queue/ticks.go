package queue

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A Firing is what came of looking at a schedule.
type Firing struct {
	// Run is "" if nothing was queued, and otherwise serves Tick on Devices.
	Run     string
	Tick    time.Time
	Devices []string
	// Skipped are the devices on which the sweep's last run is still going.
	Skipped []string
	// Next is when to look again.
	Next time.Time
}

// Fire queues one run for the devices on which a tick of the sweep has come due
// by now. However many ticks that is, and however many daemons ask, each device
// gets one. since is when this daemon could first ask: an earlier tick was missed, and is
// kept until it can run, where a later one is dropped if its device is still busy.
func (m *Member) Fire(ctx context.Context, s *sweep.Sweep, devices []string, since, now time.Time) (firing Firing, err error) {
	err = pgx.BeginFunc(ctx, m.pool, func(tx pgx.Tx) error {
		firing = Firing{Next: s.Schedule.Next(now)}
		// A schedule that is new starts from now. The upsert locks each row, in one order.
		rows, _ := tx.Query(ctx, `
			insert into benchd_private.ticks (host, sweep, schedule, device, served_until)
			select $1, $2, $3, device, $5 from unnest($4::text[]) device order by device
			on conflict (host, sweep, schedule, device) do update
			-- A clock that was once far ahead must not silence the schedule until then.
			set served_until = case when ticks.served_until > excluded.served_until + interval '1 day' then excluded.served_until else ticks.served_until end
			returning device, served_until`, m.Host, s.Name, s.Schedule.Text, devices, now)
		due := map[string]time.Time{}
		var device string
		var servedUntil time.Time
		_, err := pgx.ForEachRow(rows, []any{&device, &servedUntil}, func() error {
			if tick := s.Schedule.Next(servedUntil); !tick.IsZero() && !tick.After(now) {
				due[device] = tick
			}
			return nil
		})
		if err != nil || len(due) == 0 {
			return err
		}
		var busy []string
		err = tx.QueryRow(ctx, `
			select array(select unnest(j.devices) from benchd_private.jobs j join benchd_private.live_daemons d on d.id = j.daemon
				where d.host = $1 and j.sweep = $2 and j.tick is not null and j.finished_at is null)`, m.Host, s.Name).Scan(&busy)
		if err != nil {
			return err
		}
		for _, device := range devices {
			switch tick, isDue := due[device]; {
			case !isDue:
			case !slices.Contains(busy, device):
				firing.Tick, firing.Devices = tick, append(firing.Devices, device)
			case tick.Before(since):
				firing.Next = now
			default:
				firing.Skipped = append(firing.Skipped, device)
			}
		}
		_, err = tx.Exec(ctx, `update benchd_private.ticks set served_until = $5 where (host, sweep, schedule) = ($1, $2, $3) and device = any($4)`,
			m.Host, s.Name, s.Schedule.Text, slices.Concat(firing.Devices, firing.Skipped), now)
		if err != nil || len(firing.Devices) == 0 {
			return err
		}
		firing.Run = receipts.NewRunID(now)
		_, err = tx.Exec(ctx, `
			insert into benchd_private.jobs (run, sweep, request, tick, wanted_host, devices, submitted_by, daemon)
			values ($1, $2, '{}', $3, $4, $5, 'schedule', $6)`, firing.Run, s.Name, firing.Tick, m.Host, firing.Devices, m.ID)
		if err != nil {
			return err
		}
		return m.deliver(ctx, tx, firing.Run, m.ID)
	})
	return firing, err
}

// ForgetSchedule drops the record of a schedule that the sweep no longer has.
func (m *Member) ForgetSchedule(ctx context.Context, sweep, schedule string) error {
	_, err := m.pool.Exec(ctx, `delete from benchd_private.ticks where (host, sweep, schedule) = ($1, $2, $3)`, m.Host, sweep, schedule)
	return err
}

// A ScheduledSweep is one that a host's daemon runs, or last ran, on a schedule.
type ScheduledSweep struct {
	Sweep, Host, File, Source string
	// ServedUntil is the time up to which its ticks have been queued.
	ServedUntil time.Time
}

// ScheduledSweeps returns the sweeps that have had ticks, and that a host's
// living daemons, or else its last one, serve.
func ScheduledSweeps(ctx context.Context, db store.Querier) ([]ScheduledSweep, error) {
	rows, _ := db.Query(ctx, `
		select distinct on (t.sweep, t.host) t.sweep, t.host, d.sweeps -> t.sweep ->> 'file', d.sweeps -> t.sweep ->> 'source', t.served_until
		from benchd_private.ticks t join benchd_private.daemons d on d.host = t.host and d.sweeps ? t.sweep
		where d.id in (select id from benchd_private.live_daemons)
			or not exists (select from benchd_private.daemons later where later.host = d.host and later.heartbeat_at > d.heartbeat_at)
		order by t.sweep, t.host, t.served_until desc, d.heartbeat_at desc`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[ScheduledSweep])
}
