package pages

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	daysShown   = 14
	sweepsShown = 8
	rowsShown   = 5
	// A tick is missed once a living daemon would long have queued it.
	tickGrace = 5 * time.Minute
	// A schedule's run may wait behind others, but not for longer than this without being pointed out.
	longestWait    = time.Hour
	unnamedImports = "Imported results"
	// A run that was killed never says so. One that has measured nothing for a launch's default timeout is taken to be.
	longestSilence = 15 * time.Minute
)

type homeView struct {
	// Welcome is set while no sweep has run or is scheduled.
	Welcome *empty
	Tiles   []tile
	Broken  []string
	Alerts  []alertRow
	Sweeps  []sweepRow
	// MoreSweeps leads to the rows that are left out.
	MoreSweeps *link
	Jobs       []jobView
	NoJobs     empty
	Devices    table
}

// A sweepRow is one sweep on one host, day by day.
type sweepRow struct {
	Sweep, Host, Link, About string
	Badge                    *badge
	Days                     []dayView

	runs []store.RunOutcome // newest first
	due  time.Time
}

type dayView struct{ Tone, Sign, Tip, Link string }

func (v visit) home() (page, error) {
	now := time.Now()
	firstDay := time.Date(now.Year(), now.Month(), now.Day()-daysShown+1, 0, 0, 0, 0, time.Local)
	w, err := v.work(0)
	if err != nil {
		return page{}, err
	}
	if w.unqueued, err = v.db.UsedOutsideQueue(v.Context(), now.Add(-longestSilence)); err != nil {
		return page{}, err
	}
	runs, err := v.db.RunsSince(v.Context(), firstDay)
	if err != nil {
		return page{}, err
	}
	scheduled, err := queue.ScheduledSweeps(v.Context(), v.db.Pool())
	if err != nil {
		return page{}, err
	}
	alerts, err := tracking.BrowseAlerts(v.Context(), v.db, tracking.AlertFilter{States: activeStates}, 0, rowsShown)
	if err != nil {
		return page{}, err
	}
	open, confirmed, err := tracking.ActiveAlerts(v.Context(), v.db)
	if err != nil {
		return page{}, err
	}
	newest, err := v.db.BrowseRuns(v.Context(), store.RunChoice{}, 0, 1)
	if err != nil {
		return page{}, err
	}

	sweeps := sweepRows(runs, scheduled, now)
	view := homeView{
		Broken: w.broken(), Devices: w.deviceTable(), NoJobs: nothingQueued, Sweeps: sweeps,
		Alerts: mapped(alerts, alertRowOf), Jobs: mapped(w.open[:min(len(w.open), rowsShown)], v.jobViewOf),
		Tiles: []tile{lastNightTile(sweeps, newest, now), alertsTile(open, confirmed), queueTile(w.open), devicesTile(w)},
	}
	if len(sweeps) > sweepsShown && v.param("sweeps") != "all" {
		view.Sweeps, view.MoreSweeps = sweeps[:sweepsShown], &link{Text: fmt.Sprintf("Show all %d", len(sweeps)), Link: v.here("sweeps", "all")}
	}
	for i := range view.Sweeps {
		view.Sweeps[i].fill(firstDay)
	}
	if len(newest)+len(sweeps) == 0 {
		view.Welcome = &noReceipts
	}
	return page{template: "home", Title: "Overview", Body: view, RefreshSeconds: 15}, nil
}

// sweepRows puts first the sweeps that went wrong, and then the latest.
func sweepRows(runs []store.RunOutcome, scheduled []queue.ScheduledSweep, now time.Time) []sweepRow {
	rows := mapped(lo.PartitionBy(runs, func(r store.RunOutcome) [2]string { return [2]string{r.Sweep, r.Host} }), func(own []store.RunOutcome) sweepRow {
		nights, latest := nightsOf(own), own[:1]
		markIncomplete(nights)
		if own[0].Kind == receipts.ImportedRun {
			latest = nights[0]
		}
		worst := worstOf(latest)
		return sweepRow{Sweep: cmp.Or(worst.Sweep, unnamedImports), Host: worst.Host, Link: runLink(worst.ID), Badge: badgeOf(stateOf(worst)), runs: own}
	})
	for _, served := range scheduled {
		s, err := sweep.Parse(served.File, []byte(served.Source))
		if err != nil || s.Schedule == nil {
			continue
		}
		i := slices.IndexFunc(rows, func(row sweepRow) bool { return row.Sweep == served.Sweep && row.Host == served.Host })
		if i < 0 {
			i = len(rows)
			rows = append(rows, sweepRow{Sweep: served.Sweep, Host: served.Host, Link: address("/runs", "sweep", served.Sweep), Badge: badgeOf("scheduled")})
		}
		if rows[i].due = s.Schedule.Next(served.ServedUntil); !rows[i].due.IsZero() && now.Sub(rows[i].due) > tickGrace {
			rows[i].Badge = badgeOf("missed")
		}
	}
	slices.SortStableFunc(rows, func(a, b sweepRow) int { return cmp.Compare(b.Badge.gravity(), a.Badge.gravity()) })
	return rows
}

func (b *badge) gravity() int { return slices.Index([]string{"warn", "bad"}, b.Tone) }

// worstOf returns the first of the runs that went worst.
func worstOf(runs []store.RunOutcome) store.RunOutcome {
	return slices.MaxFunc(runs, func(a, b store.RunOutcome) int {
		return cmp.Compare(badgeOf(stateOf(a)).gravity(), badgeOf(stateOf(b)).gravity())
	})
}

// neverBegan is true of a job that waits, or was cancelled before it had measured anything.
func neverBegan(run store.RunOutcome) bool {
	return (run.Job == string(queue.Queued) || run.Job == string(queue.Cancelled)) && !run.Measured && run.Failures == 0
}

// fill gives each day its worst run.
func (row *sweepRow) fill(firstDay time.Time) {
	var last, next string
	if len(row.runs) > 0 {
		last = lo.Ternary(neverBegan(row.runs[0]), "queued ", "started ") + ago(row.runs[0].StartedAt)
	}
	if row.Badge.Text == "missed" {
		next = "was due " + ago(row.due)
	} else {
		next = nextTick(row.due)
	}
	row.About = joined(" · ", row.Host, last, next)
	for i := range daysShown {
		from, to := firstDay.AddDate(0, 0, i), firstDay.AddDate(0, 0, i+1)
		shown := dayView{Tone: "neutral", Sign: "·", Tip: day(from) + ": no run"}
		if own := lo.Filter(row.runs, func(r store.RunOutcome, _ int) bool { return !r.StartedAt.Before(from) && r.StartedAt.Before(to) }); len(own) > 0 {
			worst := worstOf(own)
			state := badgeOf(stateOf(worst))
			shown = dayView{state.Tone, state.Sign, day(from) + ": " + state.Text, runLink(worst.ID)}
		}
		row.Days = append(row.Days, shown)
	}
}

func nextTick(due time.Time) string {
	if due.IsZero() {
		return ""
	}
	return "next " + due.Local().Format("Mon 15:04")
}

func lastNightTile(sweeps []sweepRow, newest []store.RunEntry, now time.Time) tile {
	t := tile{Name: "Last 24 hours", Link: "/runs"}
	var runs, troubled, waiting, cancelled int
	missed := lo.CountBy(sweeps, func(row sweepRow) bool { return row.Badge.Text == "missed" })
	all := lo.FlatMap(sweeps, func(row sweepRow, _ int) []store.RunOutcome { return row.runs })
	for _, run := range mapped(lo.PartitionBy(all, func(run store.RunOutcome) string { return run.ID }), worstOf) {
		state := badgeOf(stateOf(run))
		switch {
		case run.Job == string(queue.Queued):
			waiting++
		case now.Sub(run.StartedAt) > 24*time.Hour:
			continue
		case run.Job == string(queue.Cancelled):
			cancelled++
		case state.gravity() >= 0:
			troubled++
		}
		if !neverBegan(run) {
			runs++
		}
		if state.gravity() >= 0 {
			t.Tone = "warn"
		}
	}
	counted := func(n int, what string) string { return lo.Ternary(n > 0, fmt.Sprint(n, " ", what), "") }
	t.Value = lo.Ternary(runs > 0, report.Count(runs, "run"), "No sweep ran")
	t.Detail = joined(", ", counted(troubled, "with trouble"), counted(waiting, "not begun"), counted(cancelled, "cancelled"))
	switch {
	case missed > 0:
		t.Value, t.Tone, t.Detail = counted(missed, "missed"), "bad", joined(", ", report.Count(runs, "run"), t.Detail)
	case t.Detail != "":
	case runs > 0:
		t.Tone, t.Detail = "good", "none failed"
	case len(newest) > 0 && newest[0].Undated:
		t.Detail = "the latest import has no date"
	case len(newest) > 0:
		t.Detail = "the latest run began " + ago(newest[0].StartedAt)
	}
	return t
}

func alertsTile(open, confirmed int) tile {
	if open+confirmed == 0 {
		return tile{Name: "Alerts", Value: "None", Detail: "nothing needs you", Link: "/alerts"}
	}
	return tile{Name: "Alerts", Value: fmt.Sprintf("%d active", open+confirmed), Detail: fmt.Sprintf("%d confirmed", confirmed), Tone: "bad", Link: "/alerts"}
}

func queueTile(open []queue.Job) tile {
	running := len(slices.DeleteFunc(slices.Clone(open), func(job queue.Job) bool { return job.StartedAt == nil || job.State == queue.Stalled }))
	t := tile{Name: "Queue", Value: fmt.Sprintf("%d running", running), Detail: fmt.Sprintf("%d waiting", len(open)-running), Link: "/queue"}
	if len(open) == 0 {
		t.Value = "Idle"
	}
	return t
}

func devicesTile(w work) tile {
	var gpus, offline int
	for _, host := range w.hosts {
		gpus += max(0, len(host.Devices)-1) // the last is the CPU
		if host.Daemons == 0 {
			offline++
		}
	}
	t := tile{Name: "Devices", Value: report.Count(gpus, "GPU"), Detail: "on " + report.Count(len(w.hosts), "host"), Link: "#devices"}
	if gpus == 0 {
		t.Value = "No GPU"
	}
	if offline > 0 {
		t.Tone, t.Detail = "warn", fmt.Sprintf("%s, %d offline", t.Detail, offline)
	}
	return t
}
