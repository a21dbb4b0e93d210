package pages

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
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
}

type filter struct {
	Label, Text, Example string
	Facets               []facet
	Active               bool
}

// A facet offers the values of one key.
type facet struct {
	Key, Chosen string
	Values      []string
}

var noReceipts = empty{"Nothing has been measured yet", "Run a sweep with benchd run, bring in old results with benchd import, or see the whole job on this machine:", "benchd demo"}

func (v visit) filterOf(label, example string, choices map[string][]string, keys ...string) filter {
	f := filter{Label: label, Text: v.param("q"), Example: example, Active: v.param("q") != ""}
	for _, key := range keys {
		offered := facet{key, v.param(key), choices[key]}
		if offered.Chosen != "" && !slices.Contains(offered.Values, offered.Chosen) {
			offered.Values = append(offered.Values, offered.Chosen)
		}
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
	keys := []string{"model", "quant", "test", "gpu", "host"}
	for key, values := range more {
		keys, choices[key] = append(keys, key), values
	}
	f := v.filterOf("Selector", "flash_attn=on,test=tg*", choices, keys...)
	chosen := receipts.Conditions{}
	for _, offered := range f.Facets {
		chosen.Set(offered.Key, offered.Chosen)
	}
	selector, err := parseSelector(joined(",", selectorOf(chosen), f.Text))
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
	if v.param("after") != "" {
		l.Pages = []link{{Text: "← First page", Link: v.here("after", "")}}
	}
	if len(entries) > pageSize {
		entries, l.Pages = entries[:pageSize], append(l.Pages, link{Text: "Next →", Link: v.here("after", entries[pageSize-1].ID)})
	}
	sets := mapped(entries, func(entry store.SeriesEntry) receipts.Conditions { return withLane(entry.Conditions, entry.Lane) })
	names := seriesNames(sets)
	l.Shared = report.Context(receipts.Shared(sets...))
	l.Table.Columns = columns([]string{"series", "latest", "recent runs", "last measured"}, "latest")
	for i, entry := range entries {
		latest := cell{Text: "no result"}
		if len(entry.Recent) > 0 {
			latest.Text = measure(&entry.Recent[len(entry.Recent)-1], entry.Metric)
		}
		names[i].Link = seriesLink(entry.ID)
		l.Table.Rows = append(l.Table.Rows, []cell{names[i], latest, {Spark: chart.Spark(entry.Recent)}, {Text: clock(entry.LastAt)}})
	}
	return l.pageOf("Series", err)
}

func (v visit) runList() (page, error) {
	choices, err := v.db.RunChoices(v.Context())
	if err != nil {
		return page{}, err
	}
	l := list{
		About: "Each is one execution of a sweep, an A/B, or imported results.", Empty: noReceipts,
		Filter: v.filterOf("Search", "a run's ID, sweep or note", choices, "sweep", "host", "kind"),
	}
	choice := store.RunChoice{Sweep: v.param("sweep"), Host: v.param("host"), Kind: receipts.RunKind(v.param("kind")), Text: v.param("q")}
	var entries []store.RunEntry
	entries, l.Pages, err = paged(v, func(offset, limit int) ([]store.RunEntry, error) {
		return v.db.BrowseRuns(v.Context(), choice, offset, limit)
	})
	l.Table.Columns = columns([]string{"run", "sweep", "kind", "host", "started", "took", "receipts", "failed", "state", "note"}, "took", "receipts", "failed")
	for _, run := range entries {
		var failed cell
		if run.Failures > 0 {
			failed.Text = strconv.Itoa(run.Failures)
		}
		l.Table.Rows = append(l.Table.Rows, slices.Concat(
			[]cell{{Text: run.ID, Link: runLink(run.ID), Code: true}},
			texts(run.Sweep, string(run.Kind), run.Host, clock(&run.StartedAt), took(run.Kind, run.StartedAt, run.FinishedAt), strconv.Itoa(run.Receipts)),
			[]cell{failed, {Badge: badgeOf(stateOf(run.RunOutcome))}, {Detail: run.Note}}))
	}
	return l.pageOf("Runs", err)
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
	sets := mapped(found, func(r receipts.Receipt) receipts.Conditions { return r.Conditions })
	shared := receipts.Shared(sets...)
	names := seriesNames(mapped(sets, func(set receipts.Conditions) receipts.Conditions { return set.Of(receipts.Workload, receipts.Machine) }))
	l.Shared = report.Context(shared)
	l.Table.Columns = columns([]string{"receipt", "value", "status", "workload", "label", "build", "measured"}, "value")
	for i, r := range found {
		var build cell
		if shared["build"] == "" {
			build.Text = r.Conditions["build"]
		}
		l.Table.Rows = append(l.Table.Rows, []cell{
			{Text: r.ID, Link: receiptLink(r.ID), Code: true}, {Text: measure(r.Value, r.Metric)}, {Badge: statusOf(r)}, names[i],
			{Text: r.Label}, build, {Text: clock(r.MeasuredAt)},
		})
	}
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
