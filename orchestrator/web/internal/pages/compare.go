package pages

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

type compareView struct {
	Base, Candidate, Where, Ignore, Margin string
	Problem                                string
	Readings                               []remark
	// Menus is nil while no condition has two values.
	Menus *compareMenus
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
	view := &compareView{Base: v.param("base"), Candidate: v.param("candidate"), Where: v.param("where"), Ignore: v.param("ignore"), Margin: strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(v.param("margin")), "%"))}
	p := page{template: "compare", Title: "Compare", Body: view}
	if view.Base == "" && view.Candidate == "" {
		return p, errors.Join(v.offerMenus(view), v.suggestComparisons(view))
	}
	err := v.readSelectors(view)
	if !v.query.Has("o") && (err == nil || isAsked(err)) {
		err = cmp.Or(v.offerMenus(view), err)
	}
	var query store.DeltaQuery
	if err == nil {
		query, err = v.deltaQuery(view)
	}
	var rows, unshown []receipts.Comparison
	if err == nil && v.query.Has("o") {
		rows, err = v.db.Delta(v.Context(), query)
	} else if err == nil {
		rows, unshown, err = v.db.DeltaHead(v.Context(), query, mostRows)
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
	question := report.Question{Base: view.Base, Candidate: view.Candidate, CanIgnore: true, Repeat: command, Unshown: unshown}
	// Settling may cost queries for each row, and a page that is cut has no room for the commands.
	if v.settle != nil && len(unshown) == 0 {
		question.Settle = v.settle(v.Context(), v.db)
	}
	whole := report.Comparisons(question, rows)
	if v.query.Has("o") {
		return v.downloadOf(whole)
	}
	view.Verdicts, view.Details = verdictsOf(whole, len(unshown)), factsOf(whole.Details)
	view.Swap, view.Downloads = v.here("base", view.Candidate, "candidate", view.Base), v.downloads()
	view.Lasting = v.origin() + v.here("until", until)
	if len(unshown) == 0 {
		var markdown strings.Builder
		_ = whole.Write(&markdown, report.Markdown) // a Builder does not fail
		view.Markdown = markdown.String() + "\n[See it in benchd](<" + view.Lasting + ">)\n"
	}
	p.Title = view.Candidate + " against " + view.Base
	return p, nil
}

// readSelectors replaces what was typed by what it means, in the form and in every link that is made later.
func (v visit) readSelectors(view *compareView) (err error) {
	names, texts := []string{"base", "candidate", "where"}, []*string{&view.Base, &view.Candidate, &view.Where}
	readings := make([]reading, len(names))
	for i, aim := range []purpose{naming, naming, searching} {
		if readings[i], err = v.read(*texts[i], aim); err != nil {
			return err
		}
	}
	readings[0].agreeWith(readings[1])
	readings[1].agreeWith(readings[0])
	for i, r := range readings {
		if r.isUnsure() {
			err = refuse("the %s %q is part of several stored values; choose one, or write key=value", names[i], *texts[i])
		} else {
			*texts[i] = r.String()
			v.query.Set(names[i], r.String())
		}
	}
	for i, r := range readings {
		view.Readings = append(view.Readings, r.remarks(func(text string) string { return v.here(names[i], text) })...)
	}
	return err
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
