package orchestrator

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"
	"gonum.org/v1/gonum/stat"

	"github.com/benchd-dev/benchd/orchestrator/search"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

// A goal makes one figure of a cell's receipts. A command names its own metrics
// and tests, so the first cell that works says which there are.
type goal struct {
	metric string
	// tests, if any, are the only ones that count.
	tests []string
	// rows is how many results a cell has to give. It is 0 until one has worked.
	rows   int
	better receipts.Direction
}

func (g *goal) counts(metric string, conditions receipts.Conditions) bool {
	return metric == g.metric && (len(g.tests) == 0 || slices.Contains(g.tests, conditions["test"]))
}

func (g *goal) learn(made []receipts.Receipt) error {
	tests := lo.Map(made, func(r receipts.Receipt, _ int) string { return r.Conditions["test"] })
	if unknown := lo.Without(g.tests, tests...); len(unknown) > 0 {
		return &sweep.Error{Message: fmt.Sprintf("--for: the sweep has no test %q; %s", unknown[0], suggest.Hint(unknown[0], lo.Uniq(tests)))}
	}
	made = lo.Filter(made, func(r receipts.Receipt, _ int) bool { return g.counts(g.metric, r.Conditions) })
	metrics := lo.Uniq(lo.Map(made, func(r receipts.Receipt, _ int) string { return r.Metric }))
	g.metric = cmp.Or(g.metric, metrics[0])
	own := lo.Filter(made, func(r receipts.Receipt, _ int) bool { return r.Metric == g.metric })
	if len(own) == 0 {
		return &sweep.Error{Message: fmt.Sprintf("--metric: the sweep has no metric %q; %s", g.metric, suggest.Hint(g.metric, metrics))}
	}
	if g.rows, g.better = len(own), own[0].KnownDirection(); g.better == "" {
		return &sweep.Error{Message: fmt.Sprintf(`it is not known whether more or less of %s is better; have the command print "better": "higher" or "lower"`, g.metric)}
	}
	return nil
}

// judge returns the geometric mean of the results that count, and why the cell failed or missed the slo, if it did.
func (g *goal) judge(made []receipts.Receipt) (result search.Result, why string, err error) {
	for _, r := range made {
		// With one test of a command to tune for, another's failure is no concern.
		if test := r.Conditions["test"]; r.Status != receipts.OK && (len(g.tests) == 0 || test == "" || slices.Contains(g.tests, test)) {
			return search.Result{Status: search.Failed}, r.Reason, nil
		}
	}
	if g.rows == 0 && len(made) > 0 {
		if err := g.learn(made); err != nil {
			return result, "", err
		}
	}
	var values []float64
	for _, r := range made {
		if g.counts(r.Metric, r.Conditions) {
			values = append(values, *r.Value)
		}
		why = cmp.Or(why, missedLimit(r))
	}
	if len(values) != g.rows || g.rows == 0 {
		return search.Result{Status: search.Failed}, fmt.Sprintf("it gave %d results of %s, and the first cell %d", len(values), g.metric, g.rows), nil
	}
	result = search.Result{Status: lo.Ternary(why == "", search.Worked, search.Missed), Value: stat.Mean(values, nil), Lower: g.better == receipts.Lower}
	if len(values) > 1 && slices.Min(values) > 0 {
		result.Value = stat.GeometricMean(values, nil)
	}
	return result, why, nil
}

// missedLimit says how a result breaks its sweep's slo, if it does.
func missedLimit(r receipts.Receipt) string {
	limit, has := r.Observations[receipts.ObservedSLO].(float64)
	if !has || r.Value == nil || *r.Value == limit || *r.Value > limit == (r.Better == receipts.Higher) {
		return ""
	}
	return fmt.Sprintf("%s was %.4g, and the slo is %g", r.Metric, *r.Value, limit)
}
