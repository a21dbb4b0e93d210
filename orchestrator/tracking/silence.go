package tracking

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	// leastSilence is longer than a reboot or an upgrade takes.
	leastSilence = time.Hour
	// What has been silent for longer than mostSilence when it is first seen is an archive.
	mostSilence = 30 * 24 * time.Hour
	// It takes fewestBeats runs to know the rhythm of a sweep that has no schedule.
	fewestBeats = 7
)

// A source is a sweep on a host, or with no sweep the host's daemons. Imported
// runs may have no name, which is then unnamed.
type source struct{ sweep, host string }

const unnamed = "(imported)"

// A pulse is a source's last sign of life, and when the next is overdue.
type pulse struct {
	last, overdue time.Time
	expectation   string
	// misdated is set if its newest run counts in no series, for being dated in the future.
	misdated bool
	// failure is set if it runs and gives no result.
	failure *store.FailingSweep
}

// checkSilence raises an alert for each source that is overdue, and closes those of the sources that are back.
func (c *checker) checkSilence(ctx context.Context) error {
	pulses := map[source]pulse{}
	if err := c.rhythms(ctx, pulses); err != nil {
		return err
	}
	c.schedules(pulses)
	if err := c.onlyFailing(ctx, pulses); err != nil {
		return err
	}
	if err := c.wrongClocks(ctx, pulses); err != nil {
		return err
	}
	rows, _ := c.tx.Query(ctx, `
		select id, coalesce(sweep, ''), coalesce(host, ''), at, state in ('open', 'confirmed'), case when state = 'fixed' then updated_at end from benchd_private.alerts
		where kind = 'silent' and (state in ('open', 'confirmed') or at > $1)`, c.now.Add(-2*mostSilence))
	earlier, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		ID          int64
		Sweep, Host string
		At          time.Time
		Active      bool
		FixedAt     *time.Time
	}])
	if err != nil {
		return err
	}
	isSilent := func(p pulse) bool { return !p.overdue.IsZero() && c.now.After(p.overdue) }
	raised := map[source]bool{}
	var unfixed []int64
	for _, alert := range earlier {
		from := source{alert.Sweep, alert.Host}
		// Results that are overdue when they come, as in a backlog, do not end a silence.
		if p := pulses[from]; !p.last.After(alert.At) || alert.Active && isSilent(p) {
			raised[from] = true
			if alert.FixedAt != nil && p.failure != nil && lo.CountBy(p.failure.Starts, alert.FixedAt.Before) >= runsOfALevel {
				unfixed = append(unfixed, alert.ID)
			}
		} else if alert.Active {
			e := &entry{Alert: receipts.Alert{ID: alert.ID, State: receipts.AlertOpen}}
			if err := c.setState(ctx, e, receipts.AlertFixed, "recovered"); err != nil {
				return err
			}
		}
	}
	for from, p := range pulses {
		// A silent host speaks for its sweeps.
		if raised[from] || !isSilent(p) || c.now.Sub(p.last) > mostSilence && !p.misdated || from.sweep != "" && isSilent(pulses[source{host: from.host}]) {
			continue
		}
		if err := c.raiseSilence(ctx, from, p); err != nil {
			return err
		}
	}
	return c.reopen(ctx, unfixed)
}

func (c *checker) raiseSilence(ctx context.Context, from source, p pulse) error {
	e := &entry{Alert: receipts.Alert{
		Kind: receipts.AlertSilent, State: stateSuspect, Sweep: lo.EmptyableToPtr(from.sweep), Host: lo.EmptyableToPtr(from.host), At: p.last,
		Changed: receipts.Changes{}, Conditions: receipts.Conditions{}, Command: []string{"benchd", "queue"},
	}}
	e.Conditions.Set("host", from.host)
	subject := "the sweep " + from.sweep
	switch from.sweep {
	case "":
		subject = "the daemon"
	case unnamed:
		subject, e.Command = "the import of results", []string{"benchd", "ls", receipts.Selector{receipts.Is("host", from.host)}.String()}
	}
	if from.host != "" {
		subject += " on " + from.host
	}
	e.Summary = fmt.Sprintf("%s has been silent since %s, though %s", subject, p.last.UTC().Format("2006-01-02 15:04 UTC"), p.expectation)
	if f := p.failure; f != nil {
		e.Summary, e.Command = fmt.Sprintf("%s has given no result in its last %d runs: %s", subject, len(f.Starts), f.Reason), []string{"benchd", "show", f.Receipt}
	}
	if p.misdated {
		e.Summary, e.Command = subject+" has runs that are dated in the future, and count in no series; set the clock of its host", []string{"benchd", "runs"}
	}
	if err := c.create(ctx, e); err != nil {
		return err
	}
	if err := c.setState(ctx, e, receipts.AlertOpen, ""); err != nil {
		return err
	}
	return c.save(ctx, e)
}

// rhythms adds every sweep that has run lately, and expects more of those that ran regularly.
func (c *checker) rhythms(ctx context.Context, pulses map[source]pulse) error {
	rows, _ := c.tx.Query(ctx, `
		select coalesce(runs.sweep, $2), coalesce(pool, runs.host, ''), (array_agg(start order by start desc))[:30], (array_agg(newest order by start desc))[1]
		from (
			select sweep, host, (array_agg(started_at order by started_at desc))[:30] as starts, (array_agg(run order by started_at desc))[1] as newest
			from benchd.runs where run_kind <> 'ab' and started_at > $1 and started_at < now() + interval '10 minutes' group by 1, 2) runs
		left join lateral (select conditions ->> 'pool' as pool from benchd.receipts where run = runs.newest limit 1) w on true,
		unnest(starts) start group by 1, 2`, c.now.Add(-3*mostSilence), unnamed)
	sources, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Sweep, Host string
		Starts      []time.Time
		Newest      string
	}])
	if err != nil {
		return err
	}
	for _, s := range sources {
		p := pulse{last: s.Starts[0]}
		if usual, longest := rhythmOf(s.Starts); usual > 0 {
			p.overdue, p.expectation = p.last.Add(max(usual*5/2, longest*3/2)), "it used to come every "+report.Duration(usual)
		}
		if !p.overdue.IsZero() && c.now.After(p.overdue) {
			if from, err := c.originOf(ctx, s.Newest); err != nil {
				return err
			} else if from.alerts.Off {
				p.overdue = time.Time{}
			}
		}
		pulses[source{s.Sweep, s.Host}] = p
	}
	return nil
}

// onlyFailing makes a sweep overdue that is expected to run, and does nothing but fail.
// If it is new or was edited, none of its series ever ran, so none can be seen to stop.
func (c *checker) onlyFailing(ctx context.Context, pulses map[source]pulse) error {
	failing, err := c.members(ctx, stillFailing)
	if err != nil {
		return err
	}
	sweeps, err := store.SweepsThatOnlyFail(ctx, c.tx, c.now.Add(-3*mostSilence),
		receiptsWhere(failing, func(member) bool { return true }), receiptsWhere(failing, func(m member) bool { return m.active }))
	if err != nil {
		return err
	}
	for _, s := range sweeps {
		if len(s.Starts) < 2 {
			continue
		}
		from, err := c.originOf(ctx, s.Newest)
		if err != nil {
			return err
		}
		if from.sweep == nil || from.alerts.Off {
			continue
		}
		if own, since := (source{s.Sweep, s.Place}), s.Starts[len(s.Starts)-1]; from.sweep.Schedule != nil || !pulses[own].overdue.IsZero() {
			pulses[own] = pulse{last: since, overdue: since, failure: &s}
		}
	}
	return nil
}

// wrongClocks makes a sweep overdue at once if the run that it stored last is dated in the future.
func (c *checker) wrongClocks(ctx context.Context, pulses map[source]pulse) error {
	runs, err := store.LastRunsThatAreMisdated(ctx, c.tx, c.now.Add(-mostSilence))
	for _, run := range runs {
		from := source{cmp.Or(run.Sweep, unnamed), run.Host}
		pulses[from] = pulse{last: cmp.Or(pulses[from].last, run.StoredAt.Add(-mostSilence)), overdue: run.StoredAt.Add(-time.Second), misdated: true}
	}
	return err
}

// rhythmOf returns the usual and the longest time between starts, which are
// newest first. Both are 0 unless they are regular.
func rhythmOf(starts []time.Time) (usual, longest time.Duration) {
	var gaps []time.Duration
	for i := 1; i < len(starts); i++ {
		// A night's results may come as several runs.
		if gap := starts[i-1].Sub(starts[i]); gap >= leastSilence/2 {
			gaps = append(gaps, gap)
		}
	}
	if len(gaps) < fewestBeats-1 {
		return 0, 0
	}
	slices.Sort(gaps)
	usual, longest = gaps[len(gaps)/2], gaps[len(gaps)-1]
	if len(slices.DeleteFunc(slices.Clone(gaps), func(gap time.Duration) bool { return (gap - usual).Abs() > usual/4 })) < len(gaps)*2/3 {
		return 0, 0
	}
	return usual, longest
}

// schedules adds the hosts that have scheduled sweeps, and holds those sweeps to their schedules.
func (c *checker) schedules(pulses map[source]pulse) {
	for _, offer := range c.offers {
		daemons := pulses[source{host: offer.Host}]
		daemons.last = offer.LastHeartbeat
		pulses[source{host: offer.Host}] = daemons
		if offer.Served == nil {
			continue
		}
		// The hosts of a pool come and go, so only its rhythm is watched.
		s := parse(*offer.Served)
		if s == nil || s.Schedule == nil || s.Alerts.Off || s.Pool != "" {
			continue
		}
		pulses[source{host: offer.Host}] = pulse{last: offer.LastHeartbeat, overdue: offer.LastHeartbeat.Add(leastSilence), expectation: "it has sweeps on a schedule"}
		p := pulse{last: pulses[source{offer.Sweep, offer.Host}].last, expectation: "its schedule is " + s.Schedule.Text}
		if offer.ServingSince != nil && !offer.Running {
			if p.last.IsZero() {
				p.last = *offer.ServingSince
			}
			// A daemon that has just come back is given time to catch up.
			if second := s.Schedule.Next(s.Schedule.Next(p.last)); !second.IsZero() {
				p.overdue = slices.MaxFunc([]time.Time{second, *offer.ServingSince}, time.Time.Compare).Add(leastSilence)
			}
		}
		pulses[source{offer.Sweep, offer.Host}] = p
	}
}
