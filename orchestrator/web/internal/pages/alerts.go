package pages

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

var activeStates = []receipts.AlertState{receipts.AlertOpen, receipts.AlertConfirmed}

type alertRow struct {
	// Summary is what happened, and Cause the rest of the alert's sentence.
	Summary, Cause string
	Link, About    string
	Badge          *badge
}

func alertRowOf(alert tracking.AlertEntry) alertRow {
	var series string
	if alert.Series > 0 {
		series = strconv.Itoa(alert.Series) + " series"
	}
	about := joined(" · ", fmt.Sprint("#", alert.ID), lo.FromPtr(alert.Sweep), lo.FromPtr(alert.Host), series, "since "+day(alert.At))
	summary, cause, _ := strings.Cut(alert.Summary, "; ")
	return alertRow{summary, cause, alertLink(alert.ID), about, badgeOf(string(alert.State))}
}

type alertsView struct {
	States, Kinds []link
	Alerts        []alertRow
	Empty         empty
	Pages         []link
}

func (v visit) alertList() (page, error) {
	view := alertsView{
		States: v.tabs("state", "active", append(mapped(receipts.AlertStates(), func(s receipts.AlertState) string { return string(s) }), "all")...),
		Kinds:  v.tabs("kind", "any kind", mapped(receipts.AlertKinds(), func(k receipts.AlertKind) string { return string(k) })...),
		Empty:  empty{Title: "No alert is like that", Advice: "Choose another state or kind."},
	}
	var filter tracking.AlertFilter
	switch state := v.param("state"); state {
	case "":
		filter.States = activeStates
	case "all":
	default:
		filter.States = []receipts.AlertState{receipts.AlertState(state)}
	}
	if kind := v.param("kind"); kind != "" {
		filter.Kinds = []receipts.AlertKind{receipts.AlertKind(kind)}
	} else if v.param("state") == "" {
		view.Empty = empty{"No alert is active", "The daemon checks each series after every run. To track a sweep, give it a schedule and serve it:", "benchd serve SWEEP"}
	}
	alerts, pages, err := paged(v, func(offset, limit int) ([]tracking.AlertEntry, error) {
		return tracking.BrowseAlerts(v.Context(), v.db, filter, offset, limit)
	})
	view.Alerts, view.Pages = mapped(alerts, alertRowOf), pages
	return page{template: "alerts", Title: "Alerts", Body: view}, err
}

// tabs offers the values of a parameter, after a tab for its absence.
func (v visit) tabs(parameter, absent string, values ...string) []link {
	return mapped(append([]string{""}, values...), func(value string) link {
		return link{cmp.Or(value, absent), v.here(parameter, value, "page", ""), v.param(parameter) == value}
	})
}

// A decision is a state that a person can give an alert.
type decision struct {
	State           receipts.AlertState
	Action, Meaning string
}

var decisions = []decision{
	{receipts.AlertConfirmed, "Confirm", "It is real, and needs fixing"},
	{receipts.AlertAccepted, "Accept", "It is real, and the new level is to stay"},
	{receipts.AlertDismissed, "Dismiss", "It is a false alarm"},
	{receipts.AlertFixed, "Mark as fixed", "The old level is back"},
	{receipts.AlertOpen, "Reopen", "It needs another look"},
}

type alertView struct {
	alertRow
	ID        int64
	Actions   []link
	Chart     *chart.Drawing
	Facts     []fact
	Steps     table
	StepsNote string
	Evidence  *verdictsView
	// Suspects and Probes are those of a bisection.
	Suspects, Probes table
	Command          string
	Decisions        []decision
	History          []alertEvent
	// Note is one that has not been recorded, and Problem says why.
	Note, Problem string
}

type alertEvent struct {
	Badge        *badge
	By, At, Note string
}

func (v visit) alertID() (int64, error) {
	id, err := strconv.ParseInt(v.named("id"), 10, 64)
	if err != nil {
		return 0, notFound{fmt.Errorf("%q is not the number of an alert", v.named("id"))}
	}
	return id, nil
}

func (v visit) alert() (page, error) { return v.alertPage("", http.StatusOK) }

func (v visit) alertPage(problem string, status int) (page, error) {
	id, err := v.alertID()
	if err != nil {
		return page{}, err
	}
	alert, members, err := tracking.AlertInBrief(v.Context(), v.db, id, pageSize)
	if err != nil {
		return page{}, orNotFound(err)
	}
	entry := tracking.AlertEntry{ID: id, State: alert.State, Summary: alert.Summary, Sweep: alert.Sweep, Host: alert.Host, At: alert.At, Series: members}
	view := alertView{
		alertRow: alertRowOf(entry), ID: id, Facts: alertFacts(alert), Steps: alertSteps(alert.Steps), Command: report.Shell(alert.Command...),
		Decisions: slices.DeleteFunc(slices.Clone(decisions), func(d decision) bool { return d.State == alert.State }),
		Note:      v.field("note"), Problem: problem,
	}
	for i, event := range alert.History {
		state := badgeOf(string(event.State))
		if i > 0 && event.State == alert.History[i-1].State && event.Note != nil {
			state = badgeOf("note")
		}
		view.History = append(view.History, alertEvent{state, event.By, clock(&event.At), lo.FromPtr(event.Note)})
	}
	if members > len(alert.Steps) {
		view.StepsNote = fmt.Sprintf("These are the %d that moved most, of %d. The view alerts in SQL has them all.", len(alert.Steps), members)
	}
	if len(alert.Steps) > 0 {
		largest := alert.Steps[0]
		series, err := v.db.Series(v.Context(), largest.Series)
		if err != nil {
			return page{}, err
		}
		// The alert's own step is drawn even where a fresh search would not find it yet.
		shown := timeline{
			Series: series, levels: tracking.BandsOf(series), steps: alert.Steps[:1],
			from: largest.BeforeAt.AddDate(0, 0, -60), to: largest.At.AddDate(0, 0, 60),
		}
		view.Chart = shown.chartOf(largest.Metric, joined(" · ", titleOf(series.Conditions), machineOf(series.Conditions)))
		view.Actions = []link{{Text: "Series", Link: seriesLink(series.ID)}, {Text: "Compare before and after", Link: stepLink(largest, nil)}}
	}
	if len(alert.Evidence) > 0 {
		view.Evidence = verdictsOf(findingsOf(alert.Evidence), 0)
		view.Evidence.Headline = "Measured again. " + view.Evidence.Headline
	}
	if alert.Bisection != nil {
		view.Suspects, view.Probes = bisectionTables(*alert.Bisection)
	}
	return page{template: "alert", status: status, Title: fmt.Sprint("Alert ", id), Body: view}, nil
}

func alertFacts(alert receipts.Alert) []fact {
	facts := []fact{
		{"kind", cell{Text: string(alert.Kind)}}, {"began", cell{Text: clock(&alert.At)}}, {"raised", cell{Text: clock(&alert.RaisedAt)}},
		{"notified", cell{Text: clock(alert.NotifiedAt)}}, {"measured on", cell{Text: report.Context(alert.Conditions)}},
		{"evidence points to", cell{Text: string(lo.FromPtr(alert.Blame))}}, {"commit", cell{Text: lo.FromPtr(alert.Commit), Code: true}},
	}
	if alert.Kind != receipts.AlertSilent {
		facts = append(facts, fact{"what changed", cell{Text: report.Changed(alert.Changed)}})
	}
	if run := lo.FromPtr(alert.Confirmation); run != "" {
		facts = append(facts, fact{"confirmation", cell{Text: run, Link: runLink(run), Code: true}})
	}
	if alert.Bisection != nil {
		facts = append(facts, fact{"bisection", cell{Text: lo.FromPtr(alert.Bisection.Reason)}})
	}
	return known(facts...)
}

func alertSteps(steps []receipts.Step) table {
	what, how := tellApart(mapped(steps, func(step receipts.Step) receipts.Conditions {
		return step.Conditions.Of(receipts.Workload, receipts.Machine)
	}), mapped(steps, func(step receipts.Step) string { return seriesLink(step.Series) }))
	change, links := table{Columns: columns([]string{"before", "after", "change"}, "before", "after", "change")}, table{Columns: columns([]string{"first receipt", "comparison"})}
	for _, step := range steps {
		change.Rows = append(change.Rows, texts(measure(step.Before, step.Metric), cmp.Or(measure(step.After, step.Metric), "fails"), percent(step.DeltaPct)))
		links.Rows = append(links.Rows, []cell{{Text: step.Receipt, Link: receiptLink(step.Receipt), Code: true}, {Text: "Compare", Link: stepLink(step, inSeries(step.Series))}})
	}
	t := beside(what, change, how, links)
	t.Title = "Series"
	return t.withoutEmptyColumns()
}

func bisectionTables(search receipts.Bisection) (suspects, probes table) {
	suspects = table{Title: "Commits that may be the cause", Columns: columns([]string{"commit", "subject"})}
	for _, commit := range search.Candidates[:min(len(search.Candidates), mostRows)] {
		suspects.Rows = append(suspects.Rows, []cell{{Text: shortHash(commit.Hash), Code: true}, {Detail: commit.Subject}})
	}
	probes = table{Title: "The bisection's A/Bs", Columns: columns([]string{"run", "base", "candidate", "change", "outcome"}, "change")}
	for _, probe := range search.Probes {
		probes.Rows = append(probes.Rows, []cell{
			{Text: probe.Run, Link: runLink(probe.Run), Code: true}, {Text: shortHash(probe.Base), Code: true}, {Text: shortHash(probe.Candidate), Code: true},
			{Text: percent(lo.FromPtr(probe.Row).DeltaPct)}, {Text: probe.Outcome},
		})
	}
	return suspects, probes
}

func shortHash(hash string) string { return fmt.Sprintf("%.12s", hash) }

func (v visit) triage() (page, error) {
	id, err := v.alertID()
	if err != nil {
		return page{}, err
	}
	decision := tracking.Decision{State: lo.EmptyableToPtr(receipts.AlertState(v.field("state"))), Note: strings.TrimSpace(v.field("note")), By: v.writer}
	if seen, err := strconv.Atoi(v.field("seen")); err == nil {
		decision.Seen = &seen
	}
	switch err = tracking.Triage(v.Context(), v.db, id, decision); {
	case errors.Is(err, tracking.ErrOvertaken):
		return v.alertPage("the alert's state changed after you had opened it, so nothing was recorded. Read its history, and decide again; your note is kept", http.StatusConflict)
	case isAsked(err):
		return v.alertPage(err.Error(), http.StatusBadRequest)
	}
	return page{seeOther: alertLink(id)}, err
}
