package pages

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// mostReceipts bounds the memory and the time that one visit to a run can take.
const mostReceipts = 20_000

type runView struct {
	Run     receipts.Run
	About   string
	Badge   *badge
	Actions []link
	// Jobs holds the run's job while that is open, or if it ended with an error.
	Jobs     []jobView
	Verdicts *verdictsView
	// Groups offers the sets of curves, if the run has several, and GroupTabs if they are few.
	Groups    *facet
	GroupTabs []link
	Charts    []*chart.Drawing
	Rooflines []*chart.Drawing
	report.Report
	Table     table
	Downloads []link
	Facts     []fact
	Command   string
	// Empty is set if the results are not shown.
	Empty empty
}

func (v visit) run() (page, error) {
	id := v.named("id")
	view := &runView{}
	p := page{template: "run", Body: view}
	job, err := v.jobOf(id)
	if err != nil {
		return p, err
	}
	if view.Run, err = v.db.Run(v.Context(), id); isAsked(err) && job != nil {
		// A job has its ID before it starts, and its link is good from then on.
		view.Run, err = receipts.Run{ID: id, Sweep: job.Sweep, Host: job.Host}, nil
	}
	if err != nil {
		return p, orNotFound(err)
	}
	if job != nil && job.State == queue.Cancelled && !v.query.Has("o") {
		view.Run.Interrupted = false // its job says what happened, and who did it
	}
	run := view.Run
	entries, err := v.db.BrowseRuns(v.Context(), store.RunChoice{ID: id}, 0, 1)
	if err != nil {
		return p, err
	}
	entry := append(entries, store.RunEntry{})[0]
	var all []receipts.Receipt
	switch {
	case entry.Receipts > mostReceipts:
		view.Empty = empty{"This run is too large for a page", "Narrow it with a filter on its receipts or its series, or report it on the command line:", report.Shell("benchd", "report", id)}
		if v.query.Has("o") {
			return p, refuse("the run has more than %d receipts; use: %s", mostReceipts, view.Empty.Command)
		}
	default:
		all, err = v.db.OfRunWithLoss(v.Context(), id)
	}
	if err != nil {
		return p, err
	}
	var findings []receipts.Comparison
	if findings, err = v.db.Findings(v.Context(), id); err != nil {
		return p, err
	}
	view.Report = report.OfRun(run, all)
	if len(findings) > 0 {
		view.Verdicts = verdictsOf(findingsOf(findings), 0)
	}
	if v.query.Has("o") && view.Verdicts != nil {
		return v.downloadOf(view.Verdicts.Report)
	} else if v.query.Has("o") {
		return v.downloadOf(view.Report)
	}

	view.Badge = badgeOf(stateOf(entry.RunOutcome))
	if job != nil && (job.FinishedAt == nil || job.Error != nil || job.State == queue.Cancelled || run.StartedAt.IsZero()) {
		view.Jobs, view.Badge = []jobView{v.jobViewOf(*job)}, badgeOf(string(job.State))
	}
	if job != nil && job.FinishedAt == nil {
		p.RefreshSeconds = 5
	}
	if p.Title = cmp.Or(run.Sweep, id); run.Kind == receipts.ABRun {
		p.Title += " A/B"
	} else if run.Kind == receipts.ImportedRun {
		p.Title = cmp.Or(run.Sweep, unnamedImports)
	}
	if entry.Receipts > 0 {
		view.describe(entry, all)
		if report.IsTuning(run) {
			view.Drawn = report.Peaks(all)
		}
		view.Groups, view.Charts = chartsOf(view.Report, receipts.Conditions{"run": id}, v.param("group"))
		if groups := lo.FromPtr(view.Groups); len(groups.Values) <= 6 {
			view.GroupTabs = mapped(groups.Values, func(name string) link {
				return link{cmp.Or(name, "the rest"), v.here("group", name), name == groups.Chosen}
			})
		}
		view.Rooflines, view.Downloads = rooflines(all), v.downloads()
		view.Actions, err = v.runActions(run)
		if run.Kind == receipts.ABRun {
			// The table would take the median of both sides together.
			view.Table = table{}
			view.Empty = empty{Title: "This A/B has no verdict", Advice: "It stores one when it ends. Its receipts show what has been measured."}
		}
		if report.IsTuning(run) {
			view.Empty = empty{Title: "This tuning has no verdict", Advice: "It stores one once a cell has beaten the defaults in the search and has been measured against them again."}
		}
	}
	if view.Verdicts != nil {
		view.Actions = append(view.Actions, v.downloads()...)
	}
	if len(run.Command) > 0 {
		view.Command = report.Shell(run.Command...)
	}
	return p, err
}

func (view *runView) describe(entry store.RunEntry, all []receipts.Receipt) {
	run := view.Run
	about := []string{joined(" · ", someOf(entry.Files), hostsOf(entry)), startOf(entry.RunOutcome), "", "", report.Count(entry.Receipts, "receipt"), ""}
	if length := took(run.Kind, run.StartedAt, run.FinishedAt); length != "" {
		about[2] = "took " + length
	}
	if run.Kind == receipts.SweepRun && run.Rounds != nil {
		about[3] = report.Count(*run.Rounds, "round")
	}
	if entry.Failures > 0 {
		about[5] = strconv.Itoa(entry.Failures) + " failed"
	}
	view.About, view.Facts = joined(" · ", about...), factsOf(view.Details)
	view.Table = tableOf("Results", view.Report.Table)
	if choice := slices.Index(view.Report.Table.Columns, "choice"); choice >= 0 {
		for _, row := range view.Table.Rows {
			if row[choice].Text == "unbeaten" {
				row[choice] = cell{Badge: badgeOf("unbeaten")}
			}
		}
	}
	if _, headline, named := strings.Cut(view.Headline, cmp.Or(run.Sweep, run.ID)+": "); named {
		view.Headline = headline
	}
	view.Warnings = slices.Concat(report.Shortfalls(run, all), view.Warnings)
	if note := cutNote(len(view.Report.Table.Rows)); note != "" {
		view.Notes = append([]string{note}, view.Notes...)
	}
}

func (v visit) runActions(run receipts.Run) ([]link, error) {
	own := receipts.Conditions{"run": run.ID}
	actions := []link{{Text: "Receipts", Link: address("/receipts", "q", selectorOf(own))}}
	if run.Kind != receipts.ABRun {
		actions = append(actions, link{Text: "Series", Link: address("/series", "q", selectorOf(own))})
	}
	before, err := v.db.RunBefore(v.Context(), run.ID)
	if before != "" {
		actions = append(actions, link{Text: "Compare with the run before", Link: compareLink(receipts.Conditions{"run": before}, own, nil)})
	}
	return actions, err
}

// stateOf says in a word how a run went.
func stateOf(run store.RunOutcome) string {
	switch {
	case run.Job == string(queue.Queued) && time.Since(run.StartedAt) > longestWait:
		return "overdue"
	case run.Job != "":
		return run.Job
	case run.Interrupted:
		return "interrupted"
	case run.FinishedAt == nil && run.Kind != receipts.ImportedRun:
		return "unfinished"
	case run.Retracted:
		return "retracted"
	case run.Failures > 0 && run.Measured:
		return "some failed"
	case run.Failures > 0:
		return "failed"
	case !run.Measured:
		return "skipped"
	case run.Incomplete:
		return "tests missing"
	}
	return "ok"
}

func startOf(run store.RunOutcome) string {
	if run.Undated {
		return "undated"
	}
	return clock(&run.StartedAt)
}

func took(kind receipts.RunKind, start time.Time, end *time.Time) string {
	if end == nil || kind == receipts.ImportedRun {
		return ""
	}
	return report.Duration(end.Sub(start))
}
