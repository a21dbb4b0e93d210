package pages

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

type compareView struct {
	Base, Candidate, Where, Ignore, Margin string
	Problem                                string
	// Until is set on a lasting link, and Latest then leads to today's answer.
	Until, Latest string
	Swap          string
	Verdicts      *verdictsView
	Details       []fact
	Lasting       string
	Markdown      string
	Downloads     []link
	// Examples are offered while nothing has been asked.
	Examples []link
	Empty    empty
}

func (v visit) compare() (page, error) {
	view := &compareView{Base: v.param("base"), Candidate: v.param("candidate"), Where: v.param("where"), Ignore: v.param("ignore"), Margin: v.param("margin")}
	p := page{template: "compare", Title: "Compare", Body: view}
	if view.Base == "" && view.Candidate == "" {
		return p, v.suggestComparisons(view)
	}
	query, err := v.deltaQuery(view)
	var rows []receipts.Comparison
	if err == nil {
		rows, err = v.db.Delta(v.Context(), query)
	}
	switch {
	case err == nil:
	case v.query.Has("o"):
		return p, err
	case isAsked(err):
		view.Problem, p.status = err.Error(), http.StatusBadRequest
		return p, nil
	case errors.Is(v.Context().Err(), context.DeadlineExceeded):
		view.Problem, p.status = `The comparison took too long. Narrow it under Where, as with model=NAME, or run "benchd delta", which has no limit.`, http.StatusGatewayTimeout
		return p, nil
	default:
		return p, err
	}

	if !query.Until.IsZero() {
		view.Until, view.Latest = clock(&query.Until), v.here("until", "")
	}
	until := cmp.Or(v.param("until"), time.Now().UTC().Format(untilLayout))
	command := []string{"benchd", "delta", view.Base, view.Candidate}
	for _, flag := range [][2]string{{"--where", view.Where}, {"--ignore", strings.Join(query.Ignore, ",")}, {"--margin", view.Margin}, {"--until", until}} {
		if flag[1] != "" {
			command = append(command, flag[:]...)
		}
	}
	question := report.Question{Base: view.Base, Candidate: view.Candidate, CanIgnore: true, Repeat: command}
	// Settling may cost queries for each row, and a page that is cut has no room for the commands.
	if v.settle != nil && (len(rows) <= mostRows || v.query.Has("o")) {
		question.Settle = v.settle(v.Context(), v.db)
	}
	whole := report.Comparisons(question, rows)
	if v.query.Has("o") {
		return v.downloadOf(whole)
	}
	view.Verdicts, view.Details = verdictsOf(whole, rows), factsOf(whole.Details)
	view.Swap, view.Downloads = v.here("base", view.Candidate, "candidate", view.Base), v.downloads()
	view.Lasting = v.origin() + v.here("until", until)
	if len(rows) <= mostRows {
		var markdown strings.Builder
		_ = whole.Write(&markdown, report.Markdown) // a Builder does not fail
		view.Markdown = markdown.String() + "\n[See it in benchd](<" + view.Lasting + ">)\n"
	}
	p.Title = view.Candidate + " against " + view.Base
	return p, nil
}

// untilLayout keeps the milliseconds, since a launch may have begun within the same second.
const untilLayout = "2006-01-02T15:04:05.000Z07:00"

func (v visit) deltaQuery(view *compareView) (query store.DeltaQuery, err error) {
	for _, side := range []struct {
		into *receipts.Selector
		text string
	}{{&query.Base, view.Base}, {&query.Candidate, view.Candidate}, {&query.Where, view.Where}} {
		if *side.into, err = parseSelector(side.text); err != nil {
			return query, err
		}
	}
	query.Ignore = strings.Fields(strings.ReplaceAll(view.Ignore, ",", " "))
	if view.Margin != "" {
		margin, err := strconv.ParseFloat(view.Margin, 64)
		if err != nil {
			return query, refuse("the margin %q is not a number; write a percentage such as 2", view.Margin)
		}
		query.MarginPct = &margin
	}
	if until := v.param("until"); until != "" {
		if query.Until, err = time.Parse(time.RFC3339, until); err != nil {
			return query, refuse("until is %q; write a time such as 2026-12-25T08:00:00Z", until)
		}
	}
	return query, nil
}

// origin is the start of an address as the visitor knows this server.
func (v visit) origin() string {
	if v.TLS != nil || v.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + v.Host
	}
	return "http://" + v.Host
}

// suggestComparisons offers what the newest run swept, and that run against the one before.
func (v visit) suggestComparisons(view *compareView) error {
	newest, err := v.db.List(v.Context(), store.Filter{Limit: 200})
	if len(newest) == 0 {
		view.Empty = noReceipts
		return err
	}
	view.Empty = empty{Title: "Was it really faster?", Advice: "Name two sets of receipts by what differs between them. Receipts pair when all their other conditions match."}
	run := lo.PartitionBy(newest, func(r receipts.Receipt) string { return r.Run })[0]
	where := receipts.Conditions{"run": run[0].Run}
	for _, key := range []string{"build", "quant", "flash_attn", "attention", "precision", "n_batch", "gpu"} {
		values := slices.Compact(slices.Sorted(slices.Values(mapped(run, func(r receipts.Receipt) string { return r.Conditions[key] }))))
		if values = slices.DeleteFunc(values, func(value string) bool { return value == "" }); len(values) < 2 {
			continue
		}
		if key == "quant" {
			slices.Reverse(values) // the larger file is the base
		}
		base, candidate := receipts.Conditions{key: values[0]}, receipts.Conditions{key: values[1]}
		view.Examples = append(view.Examples, link{Text: selectorOf(candidate) + " against " + selectorOf(base), Link: compareLink(base, candidate, where)})
	}
	before, err := v.db.RunBefore(v.Context(), run[0].Run)
	if before != "" {
		view.Examples = append(view.Examples, link{Text: "The latest run against the one before", Link: compareLink(receipts.Conditions{"run": before}, where, nil)})
	}
	return err
}
