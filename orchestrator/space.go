package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/search"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// A space is the cells that a tuning chooses from, the defaults first.
type space struct {
	search.Space
	// launches and points have an entry for each cell. A point has the keys that vary, and may have others.
	launches [][]*Launch
	points   []receipts.Conditions
	// keys are those that vary, with those that move together as one, and values theirs, as Cells numbers them.
	keys   [][]string
	values [][]string
	// leftOut counts the cells that cannot run as asked. noDefaults says why, if the defaults are among them.
	leftOut    int
	noDefaults string
}

// withUsualSpace gives the keys that a sweep without a file leaves open the values that are worth trying on this host.
func (s *Session) withUsualSpace(ctx context.Context, sw *sweep.Sweep) error {
	plan, err := s.Plan(ctx, sw)
	if err != nil {
		return err
	}
	// A server would use all the GPUs at once.
	if sw.Devices == nil && len(plan.Targets) > 1 {
		sw.Devices = [][]string{lo.FlatMap(plan.Targets, func(t devices.Target, _ int) []string { return t.Entry() })}
		return s.withUsualSpace(ctx, sw)
	}
	// A GPU has the most keys to search.
	widest := lo.MaxBy(plan.Launches, func(a, b *Launch) bool { return len(a.input.GPUs) > len(b.input.GPUs) })
	for _, axis := range sw.Runner.Tuner.Space(widest.input) {
		if sw.Values(axis.Key) == nil {
			err = errors.Join(err, sw.Set(axis.Key, axis.Values, ""))
		}
	}
	return err
}

func (s *Session) spaceOf(ctx context.Context, sw *sweep.Sweep) (*space, error) {
	plan, err := s.Plan(ctx, sw)
	if err != nil {
		return nil, err
	}
	sp, example := &space{}, ""
	pointOf := func(l *Launch) receipts.Conditions {
		return receipts.Conditions(l.Cell.Point).With(receipts.Conditions{"device": l.Placement.String()})
	}
	planned := lo.Reject(plan.Launches, func(l *Launch, _ int) bool { return l.otherBackend })
	for _, own := range lo.PartitionBy(planned, func(l *Launch) string { return fmt.Sprintf("%q", pointOf(l)) }) {
		why := cmp.Or(lo.Map(own, func(l *Launch, _ int) string { return cmp.Or(l.Fault, l.Skip, l.Invalid) })...)
		switch {
		case why != "":
			sp.leftOut, example = sp.leftOut+1, own[0].Name()+": "+why
			if own[0] == planned[0] {
				sp.noDefaults = why
			}
		case len(sp.launches) > 0 && !slices.Equal(own[0].Cell.Tests, sp.launches[0][0].Cell.Tests):
			return nil, sw.ErrorAt("exclude", errors.New("the cells have different tests, and cannot be ranked; choose one with --for"))
		default:
			sp.launches, sp.points = append(sp.launches, own), append(sp.points, pointOf(own[0]))
		}
	}
	switch len(sp.launches) {
	case 0:
		return nil, fmt.Errorf("no cell can run; the first: %s", sp.noDefaults)
	case 1:
		advice := `give a key of the matrix several values, as in --set key=a,b`
		if sp.leftOut > 0 {
			advice += "; " + report.Count(sp.leftOut, "other cell") + " cannot run, such as this one: " + example
		}
		return nil, &sweep.Error{Message: "there is only one cell to choose from; " + advice}
	}
	sp.number(append(plan.Swept, "device"))
	return sp, nil
}

// number fills in the keys, their values and the search's view of the cells.
func (sp *space) number(keys []string) {
	column := func(key string) []string {
		return lo.Map(sp.points, func(point receipts.Conditions, _ int) string { return point[key] })
	}
	keys = lo.Filter(keys, func(key string, _ int) bool { return len(lo.Uniq(column(key))) > 1 })
	// Keys that divide the cells in the same way are one choice.
	sp.keys = lo.PartitionBy(keys, func(key string) string {
		values := column(key)
		distinct := lo.Uniq(values)
		return fmt.Sprint(lo.Map(values, func(value string, _ int) int { return slices.Index(distinct, value) }))
	})
	sp.Cells = make([][]int, len(sp.points))
	for _, group := range sp.keys {
		named := lo.Map(sp.points, func(point receipts.Conditions, _ int) string {
			return strings.Join(lo.Uniq(lo.Map(group, func(key string, _ int) string { return cmp.Or(point[key], "-") })), ",")
		})
		values, numbers := lo.Uniq(named), map[string]float64{}
		for _, value := range values {
			if n, err := strconv.ParseFloat(value, 64); err == nil {
				numbers[value] = n
			}
		}
		ordered := len(numbers) == len(values)
		if ordered {
			slices.SortFunc(values, func(a, b string) int { return cmp.Compare(numbers[a], numbers[b]) })
		}
		sp.values, sp.Ordered = append(sp.values, values), append(sp.Ordered, ordered)
		for cell, value := range named {
			sp.Cells[cell] = append(sp.Cells[cell], slices.Index(values, value))
		}
	}
}
