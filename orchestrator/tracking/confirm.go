package tracking

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// cellsConfirmed is how many of an alert's series an A/B measures. More would
// take longer, and widen every interval.
const cellsConfirmed = 3

// confirm queues an A/B of the last build that was surely fast against the newest.
func (c *checker) confirm(ctx context.Context, e *entry, largest []finding, from *origin) error {
	lead := largest[0]
	base, candidate := from.buildOf(lead.good.Conditions), from.buildOf(lead.newest.Conditions)
	if e.Kind == receipts.AlertFaster || e.Blame != nil || base == "" || candidate == "" || base == candidate {
		return nil
	}
	var cells []receipts.Conditions
	for _, f := range largest {
		if len(cells) < cellsConfirmed && f.newest.Run == lead.newest.Run && devices.Named(f.step.Conditions) == devices.Named(lead.step.Conditions) {
			cells = append(cells, f.step.Conditions)
		}
	}
	settings := from.narrowing(cells...)
	// A kept copy has only the program that was measured.
	resident := from.alerts.Resident && !strings.HasPrefix(base, sweep.KeptPrefix)
	// Only the daemon is sure to have kept the builds.
	if from.served || !strings.HasPrefix(base, sweep.KeptPrefix) {
		e.Command = from.command("ab", settings, slices.Concat([]string{"build=" + base, "build=" + candidate}, marginFlag(e.marginPct), lo.Ternary(resident, []string{"--resident"}, nil))...)
	}
	if e.Kind == receipts.AlertFailed && from.served && from.alerts.Bisect && !strings.HasPrefix(base, sweep.KeptPrefix) {
		return c.submit(ctx, e, from, queue.Request{
			Sets: settings, Command: from.command("bisect", settings, base, candidate, "--for", "failed"),
			Bisect: &queue.Bisect{Good: base, Bad: candidate, MaxRounds: abtest.DefaultMaxRounds, MarginPct: e.marginPct, Failed: true},
		})
	}
	if e.Kind != receipts.AlertSlower || !from.confirms() {
		return nil
	}
	err := c.submit(ctx, e, from, queue.Request{
		Sets: settings, Command: e.Command,
		AB: &queue.AB{Base: "build=" + base, Candidate: "build=" + candidate, MaxRounds: abtest.DefaultMaxRounds, MarginPct: e.marginPct, Resident: resident},
	})
	e.Confirmation = lo.EmptyableToPtr(e.awaits)
	return err
}

func marginFlag(marginPct float64) []string {
	if marginPct == receipts.DefaultMarginPct {
		return nil
	}
	return []string{"--margin", strconv.FormatFloat(marginPct, 'f', -1, 64)}
}

// submit makes the alert wait for a job. If the queue refuses it, the alert does without.
func (c *checker) submit(ctx context.Context, e *entry, from *origin, request queue.Request) error {
	request.Alert = e.ID
	run, err := c.queue.SubmitIn(ctx, c.tx, queue.Submission{Sweep: from.sweep.Name, Host: from.host, By: "benchd", Request: request})
	if _, refused := errors.AsType[*store.QueryError](err); refused {
		return nil
	}
	e.awaits, c.Queued = run, append(c.Queued, run)
	return err
}

// settleJobs acts on the confirmations and bisections that have ended.
func (c *checker) settleJobs(ctx context.Context) error {
	rows, _ := c.tx.Query(ctx, `select id from benchd_private.alerts a where awaits is not null and `+jobHasEnded+` order by id`)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	if err != nil {
		return err
	}
	for _, id := range ids {
		e, err := c.load(ctx, id)
		if err != nil {
			return err
		}
		job := e.awaits
		if e.awaits = ""; e.Confirmation != nil && job == *e.Confirmation {
			err = c.settleConfirmation(ctx, e)
		} else {
			err = c.tx.QueryRow(ctx, `select (select outcome from benchd_private.bisections where id = $1)`, job).Scan(&e.Bisection)
		}
		switch {
		case err != nil:
		case e.State == stateSuspect:
			err = c.forget(ctx, e)
		default:
			err = c.save(ctx, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) settleConfirmation(ctx context.Context, e *entry) (err error) {
	if e.Evidence, err = c.db.Findings(ctx, *e.Confirmation); err != nil {
		return err
	}
	var slower []receipts.Comparison
	var bothSlow *member
	for _, row := range e.Evidence {
		at := slices.IndexFunc(e.members, func(m member) bool { return isRowOf(row, m.step) })
		switch {
		case at < 0:
		case row.Verdict == receipts.Slower:
			slower = append(slower, row)
		case bothSlow == nil && areBothSlow(row, e.members[at].step, e.marginPct):
			bothSlow = &e.members[at]
		}
	}
	switch {
	case len(slower) > 0:
		row := slices.MaxFunc(slower, func(a, b receipts.Comparison) int {
			return cmp.Compare(math.Abs(lo.FromPtr(a.DeltaPct)), math.Abs(lo.FromPtr(b.DeltaPct)))
		})
		e.Blame, e.Changed = new(receipts.BlameBuild), receipts.ChangesBetween(row.BaseOnly, row.CandidateOnly).Of(receipts.Build)
		delete(e.Changed, "build") // the names that the A/B gave its sides
		if e.State != stateSuspect && e.State != receipts.AlertOpen {
			return nil
		}
		if err := c.setState(ctx, e, receipts.AlertConfirmed, ""); err != nil {
			return err
		}
		return c.bisect(ctx, e, row)
	case bothSlow != nil:
		from, err := c.originOf(ctx, bothSlow.step.Run)
		if err != nil {
			return err
		}
		e.blameSurroundings(bothSlow.step.Changed)
		if e.Command = commandFor(*bothSlow, from); e.State == stateSuspect {
			return c.setState(ctx, e, receipts.AlertOpen, "")
		}
	}
	return nil
}

// isRowOf allows for the tags and the settings that only one of the two has.
func isRowOf(row receipts.Comparison, step receipts.Step) bool {
	for key, value := range row.Conditions.Of(receipts.Workload, receipts.Machine) {
		if other := step.Conditions[key]; other != "" && other != value {
			return false
		}
	}
	return row.Metric == step.Metric
}

func areBothSlow(row receipts.Comparison, step receipts.Step, marginPct float64) bool {
	// A server's rates are not llama-bench's, and say nothing of the series' level.
	return row.Conditions["resident"] == "" && row.Base != nil && row.Candidate != nil && step.After != nil && progress(step, *row.Base) > 0.5 && progress(step, *row.Candidate) > 0.5 &&
		math.Abs(*row.Base-*step.Before) > math.Abs(*step.Before)*marginPct/100
}

// bisect queues the search between the two commits of a row, if the sweep asks for it.
func (c *checker) bisect(ctx context.Context, e *entry, row receipts.Comparison) error {
	lead := e.members[slices.IndexFunc(e.members, func(m member) bool { return isRowOf(row, m.step) })]
	from, err := c.originOf(ctx, lead.step.Run)
	if err != nil {
		return err
	}
	good, bad := row.BaseOnly["commit"], row.CandidateOnly["commit"]
	if !from.served || !from.alerts.Bisect || good == "" || bad == "" || strings.HasPrefix(row.BaseOnly["build"], sweep.KeptPrefix) {
		return nil
	}
	settings := from.narrowing(lead.step.Conditions)
	return c.submit(ctx, e, from, queue.Request{
		Sets: settings, Command: from.command("bisect", settings, slices.Concat([]string{good, bad}, marginFlag(e.marginPct))...),
		Bisect: &queue.Bisect{Good: good, Bad: bad, MaxRounds: abtest.DefaultMaxRounds, MarginPct: e.marginPct},
	})
}
