package pages

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

type reportView struct {
	Selector, X, By, Problem string
	report.Report
	Groups    *facet
	Charts    []*chart.Drawing
	Table     table
	Downloads []link
}

// report charts a selection, as benchd report does.
func (v visit) report() (page, error) {
	view := &reportView{Selector: v.param("q"), X: strings.TrimSpace(v.param("x")), By: strings.TrimSpace(v.param("by"))}
	p := page{template: "report", Title: "Report", Body: view}
	if view.Selector == "" {
		return p, nil
	}
	var err error
	if view.Report, err = v.selection(view); isAsked(err) {
		view.Problem, p.status = err.Error(), http.StatusBadRequest
		return p, nil
	} else if err != nil {
		return p, err
	}
	if v.query.Has("o") {
		return v.downloadOf(view.Report)
	}
	view.Groups, view.Charts = chartsOf(view.Report, nil, v.param("group"))
	view.Table, view.Downloads = tableOf("Results", view.Report.Table), v.downloads()
	if note := cutNote(len(view.Report.Table.Rows)); note != "" {
		view.Notes = append(view.Notes, note)
	}
	return p, nil
}

func (v visit) selection(view *reportView) (r report.Report, err error) {
	selector, err := receipts.ParseSelector(view.Selector)
	if err != nil {
		return r, refuse("%s", err)
	}
	axes := report.Axes{X: view.X, By: strings.FieldsFunc(view.By, func(c rune) bool { return c == ',' || c == ' ' })}
	found, matched, err := v.db.NewestWithLoss(v.Context(), selector, axes.Keys()...)
	if err != nil {
		return r, err
	}
	var ok bool
	if view.X+view.By == "" {
		r, ok = report.OfSelection(selector, found)
	} else if r, ok, err = report.OfCurves(selector.String(), found, axes); err != nil {
		return r, refuse("%s", err)
	}
	if !ok {
		return r, refuse("%s matches neither several quants, attention backends nor three values of a numeric setting", selector)
	}
	if matched == store.MostSelected {
		r.Warnings = append(r.Warnings, fmt.Sprintf("only the newest %d matching receipts were read; narrow the selector", matched))
	}
	r.Notes = append(r.Notes, "each series is shown by its newest run, without what was retracted")
	return r, nil
}
