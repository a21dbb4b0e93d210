package pages

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	pageSize = 50
	lastPage = 10_000
)

// A list is a page of series, runs or receipts under its filter.
type list struct {
	About  string
	Filter filter
	// Problem says why the filter cannot be used.
	Problem string
	// Shared is what all the rows have in common.
	Shared string
	Table  table
	Empty  empty
	Pages  []link
	// Actions are offered for the whole selection.
	Actions []link
}

type filter struct {
	Label, Text, Example string
	Facets               []facet
	Active               bool
	Readings             []remark
}

// A facet offers the values of one key.
type facet struct {
	Key, Chosen string
	Values      []string
}

// Menu offers the values, after "any".
func (f facet) Menu() menu {
	m := menuOf(f.Values, func(value string) string { return value }, "type "+f.Key+"=… for the others")
	m.Options = slices.Insert(m.Options, 0, option{"", "any"})
	return m.choosing(f.Chosen)
}

var noReceipts = empty{"Nothing has been measured yet", "Run a sweep with benchd run, bring in old results with benchd import, or see the whole job on this machine:", "benchd demo"}

func (v visit) filterOf(label, example string, choices map[string][]string, keys ...string) filter {
	f := filter{Label: label, Text: v.param("q"), Example: example, Active: v.param("q") != ""}
	for _, key := range keys {
		offered := facet{key, v.param(key), choices[key]}
		if offered.Chosen != "" || len(offered.Values) > 1 {
			f.Facets, f.Active = append(f.Facets, offered), f.Active || offered.Chosen != ""
		}
	}
	return f
}

// selectorFilter reads a typed selector, and the choices made beside it.
func (v visit) selectorFilter(more map[string][]string) (filter, receipts.Selector, error) {
	choices, err := v.db.Choices(v.Context())
	if err != nil {
		return filter{}, nil, err
	}
	keys := []string{"model", "quant", "test", "gpu", "backends", "host"}
	for key, values := range more {
		keys, choices[key] = append(keys, key), values
	}
	f := v.filterOf("Search, or a selector", "K2-7B, or flash_attn=on,test=tg*", choices, keys...)
	chosen := receipts.Conditions{}
	for _, offered := range f.Facets {
		chosen.Set(offered.Key, offered.Chosen)
	}
	typed, err := v.read(f.Text, searching)
	if err != nil {
		return f, nil, err
	}
	f.Readings = typed.remarks(func(text string) string { return v.here("q", text, "after", "") })
	selector, err := parseSelector(joined(",", selectorOf(chosen), typed.String()))
	return f, selector, err
}

func parseSelector(text string) (receipts.Selector, error) {
	selector, err := receipts.ParseSelector(text)
	if err != nil {
		return nil, refuse("%v", err)
	}
	return selector, nil
}

// pageOf shows a fault in the filter under the filter, where it can be mended.
func (l list) pageOf(title string, err error) (page, error) {
	p := page{template: "list", Title: title}
	if isAsked(err) {
		l.Problem, p.status, err = err.Error(), http.StatusBadRequest, nil
	}
	if l.Filter.Active || len(l.Pages) > 0 {
		l.Empty = empty{Title: "Nothing matches", Advice: "Leave out a part of the filter, or go back to the first page."}
	}
	l.Table.Title = title
	l.Table = l.Table.withoutEmptyColumns()
	p.Body = l
	return p, err
}

// paged reads the stretch of a list that ?page= names, with the links to its neighbours.
func paged[T any](v visit, read func(offset, limit int) ([]T, error)) (items []T, pages []link, err error) {
	number, err := strconv.Atoi(cmp.Or(v.param("page"), "1"))
	if err != nil || number < 1 || number > lastPage {
		return nil, nil, refuse("page has to be a number from 1 to %d", lastPage)
	}
	if items, err = read((number-1)*pageSize, pageSize+1); number > 1 {
		pages = append(pages, link{Text: "← Previous", Link: v.here("page", strconv.Itoa(number-1))})
	}
	if len(items) > pageSize {
		items, pages = items[:pageSize], append(pages, link{Text: "Next →", Link: v.here("page", strconv.Itoa(number+1))})
	}
	return items, pages, err
}

func (v visit) seriesList() (page, error) {
	l := list{About: "Each is one workload on one machine, through time.", Empty: noReceipts}
	var selector receipts.Selector
	var entries []store.SeriesEntry
	var err error
	if l.Filter, selector, err = v.selectorFilter(nil); err == nil {
		entries, err = v.db.BrowseSeries(v.Context(), selector, v.param("after"), pageSize+1)
	}
	var failures map[string]time.Time
	if err == nil {
		failures, err = tracking.LastFailures(v.Context(), v.db, mapped(entries, func(entry store.SeriesEntry) string { return entry.ID }))
	}
	if v.param("after") != "" {
		l.Pages = []link{{Text: "← First page", Link: v.here("after", "")}}
	}
	if len(entries) > pageSize {
		entries, l.Pages = entries[:pageSize], append(l.Pages, link{Text: "Next →", Link: v.here("after", entries[pageSize-1].ID)})
	}
	sets := mapped(entries, func(entry store.SeriesEntry) receipts.Conditions {
		set := withLane(entry.Conditions, entry.Lane)
		set.Set("backends", entry.Backends)
		set.Set("metric", entry.Metric)
		return set
	})
	what, how := tellApart(sets, mapped(entries, func(entry store.SeriesEntry) string { return seriesLink(entry.ID) }))
	latest, history := table{Columns: columns([]string{"latest"}, "latest")}, table{Columns: columns([]string{"recent runs", "last measured"})}
	for _, entry := range entries {
		when := clock(entry.LastAt)
		if entry.LastAt == nil && entry.OK+entry.Failures > 0 {
			when = "undated"
		}
		latest.Rows, history.Rows = append(latest.Rows, []cell{latestOf(entry, failures[entry.ID])}), append(history.Rows, []cell{{Spark: chart.Spark(entry.Recent)}, {Text: when}})
	}
	if len(selector) > 0 && len(entries) > 2 {
		l.Actions = []link{{Text: "Chart these", Link: address("/report", "q", selector.String())}}
	}
	l.Shared, l.Table = contextOf(sets), beside(what, latest, how, history)
	return l.pageOf("Series", err)
}

// latestOf never lets an older run's value stand for a newer run that failed.
func latestOf(entry store.SeriesEntry, lastFailure time.Time) cell {
	var value string
	if len(entry.Recent) > 0 {
		value = measure(&entry.Recent[len(entry.Recent)-1], entry.Metric)
	}
	switch {
	case entry.LastAt != nil && lastFailure.After(*entry.LastAt), entry.Failures > 0 && entry.OK == 0:
		return cell{Badge: badgeOf("failing"), Detail: labelled("last good:", value)}
	case entry.Failures > 0:
		return cell{Badge: badgeOf("some failed"), Text: value}
	}
	return cell{Text: cmp.Or(value, "no result")}
}

func (v visit) runList() (page, error) {
	choices, err := v.db.RunChoices(v.Context())
	if err != nil {
		return page{}, err
	}
	l := list{
		About: "Each is one execution of a sweep, an A/B, or imported results.", Empty: noReceipts,
		Filter: v.filterOf("Search", "a model, GPU, file, sweep, note or ID", choices, "sweep", "host", "kind"),
	}
	choice := store.RunChoice{Sweep: v.param("sweep"), Host: v.param("host"), Kind: receipts.RunKind(v.param("kind")), Text: v.param("q")}
	var entries []store.RunEntry
	entries, l.Pages, err = paged(v, func(offset, limit int) ([]store.RunEntry, error) {
		return v.db.BrowseRuns(v.Context(), choice, offset, limit)
	})
	l.Table.Columns = columns([]string{"run", "state", "sweep or file", "model", "on", "started", "took", "receipts", "note"}, "took", "receipts")
	for _, run := range entries {
		count := cell{Text: strconv.Itoa(run.Receipts)}
		if run.Failures > 0 {
			count.Detail = strconv.Itoa(run.Failures) + " failed"
		}
		source := cell{Text: cmp.Or(run.Sweep, someOf(mapped(run.Files, withItsFolder)))}
		if run.Kind != receipts.SweepRun {
			source.Detail = string(run.Kind)
		}
		l.Table.Rows = append(l.Table.Rows, slices.Concat(
			[]cell{{Text: run.ID, Link: runLink(run.ID), Code: true}, {Badge: badgeOf(stateOf(run.RunOutcome))}, source},
			texts(someOf(run.Models), joined(" · ", someOf(run.GPUs), someOf(run.Backends), hostsOf(run)), startOf(run.RunOutcome), took(run.Kind, run.StartedAt, run.FinishedAt)),
			[]cell{count, {Detail: run.Note}}))
	}
	return l.pageOf("Runs", err)
}

func hostsOf(run store.RunEntry) string { return cmp.Or(someOf(run.Hosts), run.Host) }

// withItsFolder shortens a path. Files of results often share a name, and differ in their folder.
func withItsFolder(file string) string {
	return path.Join(path.Base(path.Dir(file)), path.Base(file))
}

func someOf(names []string) string {
	const named = 2
	if len(names) > named+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:named], ", "), len(names)-named)
	}
	return strings.Join(names, ", ")
}

func (v visit) receiptList() (page, error) {
	l := list{About: "Each is what one launch measured for one test. None is ever changed.", Empty: noReceipts}
	statuses := []string{string(receipts.OK), string(receipts.Failed), string(receipts.Timeout), string(receipts.Invalid), string(receipts.Skipped)}
	var selector receipts.Selector
	var found []receipts.Receipt
	var err error
	if l.Filter, selector, err = v.selectorFilter(map[string][]string{"status": statuses}); err == nil {
		found, l.Pages, err = v.pageOfReceipts(selector)
	}
	sets := mapped(found, func(r receipts.Receipt) receipts.Conditions { return withLane(r.Conditions, r.Lane) })
	what, how := tellApart(mapped(sets, func(set receipts.Conditions) receipts.Conditions {
		named := set.Of(receipts.Workload, receipts.Machine)
		named.Set("backends", set["backends"])
		return named
	}), nil)
	results, rest := table{Columns: columns([]string{"receipt", "value", "status"}, "value")}, table{Columns: columns([]string{"label", "build", "measured"})}
	oneBuild := receipts.Shared(sets...)["build"] != ""
	for _, r := range found {
		results.Rows = append(results.Rows, []cell{{Text: r.ID, Link: receiptLink(r.ID), Code: true}, {Text: measure(r.Value, r.Metric)}, {Badge: statusOf(r)}})
		rest.Rows = append(rest.Rows, texts(r.Label, lo.Ternary(oneBuild, "", r.Conditions["build"]), cmp.Or(clock(r.MeasuredAt), "undated")))
	}
	l.Shared, l.Table = contextOf(sets), beside(results, what, how, rest)
	return l.pageOf("Receipts", err)
}

// pageOfReceipts goes on after the receipt that ?after= names, so that a page
// costs the same however old it is, and new receipts do not shift it.
func (v visit) pageOfReceipts(selector receipts.Selector) (found []receipts.Receipt, pages []link, err error) {
	var after store.Position
	if id := v.param("after"); id != "" {
		last, err := v.db.Get(v.Context(), id)
		if err != nil {
			return nil, nil, err
		}
		after, pages = store.Position{At: last.MeasuredAt, ID: last.ID}, []link{{Text: "← Newest", Link: v.here("after", "")}}
	}
	found, next, err := v.db.Page(v.Context(), store.Filter{Selector: selector, Limit: pageSize}, after)
	if next != nil {
		pages = append(pages, link{Text: "Older →", Link: v.here("after", next.ID)})
	}
	return found, pages, err
}
