package report

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

// A CurvePoint is one cell on a curve. A nil pointer is a value that is not known.
type CurvePoint struct {
	// Group names its chart, and Curve its line there. Either is empty if there is only one.
	Group  string             `json:"group"`
	Curve  string             `json:"curve"`
	Key    string             `json:"key"`
	X      float64            `json:"x"`
	Metric string             `json:"metric"`
	Better receipts.Direction `json:"better"`
	// Value is the median of the launches that are ok, and Low and High their 95% interval.
	Value      *float64            `json:"value"`
	Low        *float64            `json:"ci_low"`
	High       *float64            `json:"ci_high"`
	Launches   int                 `json:"launches"`
	Failures   []string            `json:"failures"`
	Warnings   []string            `json:"warnings"`
	Conditions receipts.Conditions `json:"conditions"`

	// Joined are the keys that move with Key.
	Joined []string `json:"joined,omitempty"`

	values []float64
}

// Axes say what runs along a chart, and what tells its curves apart. What is left empty is chosen.
type Axes struct {
	X  string
	By []string
}

// Keys returns the conditions that the axes may stand for.
func (a Axes) Keys() []string {
	return lo.Compact(lo.FlatMap(append([]string{a.X}, a.By...), func(key string, _ int) []string {
		return []string{strings.ToLower(key), shortKeys[strings.ToLower(key)]}
	}))
}

var shortKeys = map[string]string{
	"depth": "n_depth", "prompt": "n_prompt", "gen": "n_gen", "threads": "n_threads", "batch": "n_batch", "ubatch": "n_ubatch", "backend": "backends",
}

// testParts find the numbers in the name of a test. What is left of it names the chart.
var (
	llamaTest = regexp.MustCompile(`^(pp\d+|tg\d+|pp\d+\+tg\d+)(@d\d+)?$`)
	testParts = map[string]struct {
		*regexp.Regexp
		left string
	}{"n_prompt": {regexp.MustCompile(`pp(\d+)`), "pp"}, "n_gen": {regexp.MustCompile(`tg(\d+)`), "tg"}, "n_depth": {regexp.MustCompile(`@d(\d+)`), ""}}
)

// numberOf returns a receipt's place along a key, and its test without that.
func numberOf(r receipts.Receipt, key string) (x float64, test string, ok bool) {
	test, text := r.Conditions["test"], r.Conditions[key]
	if part, isPart := testParts[key]; isPart && llamaTest.MatchString(test) {
		if found := part.FindStringSubmatch(test); found != nil {
			test, text = part.ReplaceAllString(test, part.left), found[1]
		} else if key == "n_depth" {
			text = "0"
		}
	} else if text == "" && r.Conditions["runner"] == "llama-bench" {
		text = receipts.LlamaBenchDefault(key)
	}
	x, err := strconv.ParseFloat(text, 64)
	return x, test, err == nil && !math.IsNaN(x*0)
}

// numericKeys returns those that have at least so many values for one test, the one with the most first.
func numericKeys(cells [][]receipts.Receipt, fewest int, keys []string) []string {
	counts := map[string]int{}
	for _, key := range keys {
		byTest := map[string][]float64{}
		for _, cell := range cells {
			if x, test, ok := numberOf(cell[0], key); ok && !slices.Contains(byTest[test], x) {
				byTest[test] = append(byTest[test], x)
				counts[key] = max(counts[key], len(byTest[test]))
			}
		}
	}
	keys = lo.Filter(lo.Uniq(keys), func(key string, _ int) bool { return counts[key] >= fewest })
	slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
	return keys
}

// CurvePoints returns receipts as curves, in the order of chart, x and curve. Without an X it
// takes the setting with the most values, and returns none unless one has three.
func CurvePoints(all []receipts.Receipt, axes Axes) ([]CurvePoint, error) {
	all = slices.DeleteFunc(standing(all), isLoss)
	cells := Cells(all)
	known := receipts.Conditions{}.With(mapped(cells, func(cell []receipts.Receipt) receipts.Conditions { return cell[0].Conditions })...)
	spelled := func(key string) string { return lo.Ternary(known[key] == "", cmp.Or(shortKeys[key], key), key) }
	ofTest := []string{"n_depth", "n_prompt", "n_gen"}
	x, by := spelled(strings.ToLower(axes.X)), mapped(axes.By, func(key string) string { return spelled(strings.ToLower(key)) })
	settings := numericKeys(cells, 2, append(ofTest, known.Of(receipts.Workload).Keys()...))
	if x == "" {
		if x = lo.FirstOrEmpty(numericKeys(cells, lo.Ternary(len(by) > 0, 2, 3), lo.Without(settings, by...))); x == "" && len(by) == 0 {
			return nil, nil
		}
	}
	if len(numericKeys(cells, 2, []string{x})) == 0 {
		return nil, fmt.Errorf("%s has fewer than two numbers here for any test; the settings that have more are: %s", cmp.Or(x, "every other setting"), cmp.Or(strings.Join(settings, ", "), "none"))
	}
	for _, key := range by {
		if known[key] == "" || key == x {
			return nil, fmt.Errorf("the curves cannot be told apart by %q; %s", key, suggest.Hint(key, lo.Without(known.Keys(), x)))
		}
	}
	settingsOf := settingsOf(all, x)
	placed := func(r receipts.Receipt) (float64, receipts.Conditions) {
		at, test, _ := numberOf(r, x)
		own := settingsOf(r).With(lo.PickByKeys(r.Conditions, by))
		own.Set("test", test)
		own["metric"] = r.Metric
		return at, own
	}
	cells = regrouped(slices.DeleteFunc(cells, func(cell []receipts.Receipt) bool { _, _, ok := numberOf(cell[0], x); return !ok }), func(r receipts.Receipt) string {
		at, own := placed(r)
		return fingerprint(own, Exact(&at))
	})
	points, sets := make([]CurvePoint, len(cells)), make([]receipts.Conditions, len(cells))
	for i, cell := range cells {
		points[i] = curvePointOf(cell)
		points[i].X, sets[i] = placed(cell[0])
		points[i].Key = x
	}
	// Across runs, keys that move together do so by chance.
	if !slices.ContainsFunc(all, func(r receipts.Receipt) bool { return r.Run != all[0].Run }) {
		joined := lo.Without(joinedTo(mapped(points, func(p CurvePoint) string { return Exact(&p.X) }), sets), by...)
		for i := range points {
			points[i].Joined, sets[i] = joined, lo.OmitByKeys(sets[i], joined)
		}
	}
	onCurve := curveKeys(sets, by)
	onCurve = slices.Concat(onCurve, joinedTo(mapped(sets, func(set receipts.Conditions) string { return fingerprint(lo.PickByKeys(set, onCurve)) }), sets))
	groups := groupNames(mapped(sets, func(set receipts.Conditions) receipts.Conditions { return lo.OmitByKeys(set, onCurve) }))
	for i, curve := range groupNames(mapped(sets, func(set receipts.Conditions) receipts.Conditions { return lo.PickByKeys(set, onCurve) })) {
		points[i].Group, points[i].Curve = groups[i], curve
	}
	slices.SortStableFunc(points, func(a, b CurvePoint) int {
		return cmp.Or(inNaturalOrder(a.Group, b.Group), cmp.Compare(a.X, b.X), inNaturalOrder(a.Curve, b.Curve))
	})
	return points, nil
}

// joinedTo returns the settings that have a value of their own for each name. A chart
// for each of their values would hold one name, and so compare nothing.
func joinedTo(names []string, sets []receipts.Conditions) []string {
	count := len(lo.Uniq(names))
	return lo.Filter(lo.Without(receipts.Varying(sets...), "test", "metric"), func(key string, _ int) bool {
		values := mapped(sets, func(set receipts.Conditions) string { return set[key] })
		return receipts.ClassOf(key) == receipts.Workload && len(lo.Uniq(values)) == count && len(lo.Uniq(lo.Zip2(names, values))) == count
	})
}

// Axis names what runs along a point's chart.
func (p CurvePoint) Axis() string {
	return strings.Join(append([]string{p.Key}, p.Joined...), " with ")
}

// curveKeys returns the keys that may differ within a chart. A GPU brings its host and its build with it.
func curveKeys(sets []receipts.Conditions, by []string) []string {
	varying := inReadingOrder(lo.Without(receipts.Varying(sets...), "test", "metric"))
	settings, others := lo.FilterReject(varying, func(key string, _ int) bool { return receipts.ClassOf(key) == receipts.Workload })
	switch {
	case len(by) == 0 && len(others) == 0:
		return lo.Slice(settings, 0, 1)
	case len(by) == 0 || slices.ContainsFunc(by, func(key string) bool { return receipts.ClassOf(key) != receipts.Workload }):
		return slices.Concat(by, others)
	}
	return by
}

func okValues(cell []receipts.Receipt) []float64 {
	return lo.FilterMap(cell, func(r receipts.Receipt, _ int) (float64, bool) { return lo.FromPtr(r.Value), r.Status == receipts.OK })
}

func curvePointOf(cell []receipts.Receipt) CurvePoint {
	point := CurvePoint{Metric: cell[0].Metric, Better: cell[0].Better, Conditions: receipts.Shared(mapped(cell, conditionsOf)...), values: okValues(cell)}
	if point.Launches = len(point.values); point.Launches > 0 {
		point.Value = new(stats.Median(point.values))
		point.Low, point.High = stats.Level(point.values)
	}
	point.Failures, point.Warnings = remarksOn(cell)
	return point
}

// leads reports whether a point is surely better than another, and by more than the margin.
func (p CurvePoint) leads(other CurvePoint, alpha float64) bool {
	if !stats.Apart(p.values, other.values, alpha) {
		return false
	}
	return lo.Ternary(p.Better == receipts.Lower, *other.Value / *p.Value, *p.Value / *other.Value) > leastLead
}

// crossovers names each place where one curve surely leads before, and the other after.
func crossovers(chart []CurvePoint) (found []string) {
	curves := lo.PartitionBy(chart, func(p CurvePoint) string { return p.Curve })
	for i, one := range curves {
		for _, other := range curves[i+1:] {
			var before *CurvePoint
			for _, a := range one {
				b, shared := lo.Find(other, func(b CurvePoint) bool { return b.X == a.X })
				if alpha := 0.05 / float64(len(one)); shared && b.leads(a, alpha) {
					a = b
				} else if !shared || !a.leads(b, alpha) {
					continue
				}
				if before != nil && before.Curve != a.Curve {
					found = append(found, strings.TrimPrefix(fmt.Sprintf("%s: %s overtakes %s between %s %s and %s", a.Group, a.Curve, before.Curve, a.Key, Exact(&before.X), Exact(&a.X)), ": "))
				}
				before = &a
			}
		}
	}
	return found
}

// mostRivals bounds the curves of a chart that are searched for crossovers, pair by pair.
const mostRivals = 20

func allCrossovers(points []CurvePoint) []string {
	if len(lo.UniqBy(points, func(p CurvePoint) string { return p.Curve })) > mostRivals {
		return nil
	}
	return slices.Concat(mapped(lo.PartitionBy(points, func(p CurvePoint) string { return p.Group }), crossovers)...)
}

// withCurves gives a report a row for each x, with the curves side by side.
func (r Report) withCurves(title string, points []CurvePoint) Report {
	key, curves := points[0].Key, lo.Uniq(mapped(points, func(p CurvePoint) string { return p.Curve }))
	slices.SortFunc(curves, inNaturalOrder)
	metrics := lo.Uniq(mapped(points, func(p CurvePoint) string { return unit(p.Metric) }))
	heading := lo.Ternary(len(metrics) == 1, metrics[0], "value")
	figures := append([]string{key}, mapped(curves, func(curve string) string { return strings.TrimSpace(heading + " " + curve) })...)
	table := Table{Columns: append([]string{"chart"}, figures...), Numeric: figures}
	records := [][]string{{"group", "curve", "key", "x", "metric", "better", "value", "ci_low", "ci_high", "launches", "failures", "warnings"}}
	var warnings, failures remarks
	crossed := allCrossovers(points)
	for _, chart := range lo.PartitionBy(points, func(p CurvePoint) string { return p.Group }) {
		for _, rivals := range lo.PartitionBy(chart, func(p CurvePoint) float64 { return p.X }) {
			cells := make([]string, len(curves))
			for _, p := range rivals {
				text, name := cmp.Or(Number(p.Value), "no result"), rowName([]string{p.Group, p.Curve, key + "=" + Exact(&p.X)})
				if p.Low != nil {
					text += " (" + Number(p.Low) + " … " + Number(p.High) + ")"
				}
				cells[slices.Index(curves, p.Curve)] = text
				lo.ForEach(p.Warnings, func(warning string, _ int) { warnings.add(name, warning) })
				lo.ForEach(p.Failures, func(failure string, _ int) { failures.add(name, failure) })
				records = append(records, []string{
					p.Group, p.Curve, key, Exact(&p.X), p.Metric, string(p.Better), Exact(p.Value), Exact(p.Low), Exact(p.High), strconv.Itoa(p.Launches),
					strings.Join(p.Failures, "; "), strings.Join(p.Warnings, "; "),
				})
			}
			table.Rows = append(table.Rows, append([]string{chart[0].Group, Exact(&rivals[0].X)}, cells...))
		}
	}
	r.Headline, r.Table, r.Records, r.Data, r.Drawn = title+": "+strings.Join(metrics, ", ")+" against "+points[0].Axis(), table.withoutEmptyColumns(), records, points, points
	if len(curves) > 1 && len(curves) <= mostRivals {
		r.Headline += "; " + lo.Ternary(len(crossed) == 1, lo.FirstOrEmpty(crossed), lo.Ternary(len(crossed) == 0, "no crossover is sure", Count(len(crossed), "crossover")))
	}
	r.Warnings, r.Notes = warnings.list(len(points)), append(lo.Ternary(len(crossed) > 1, crossed, nil), failures.list(len(points))...)
	if slices.ContainsFunc(points, func(p CurvePoint) bool { return p.Low != nil }) {
		r.Notes = append(r.Notes, "each figure is the median of its launches, with their 95% interval")
	} else {
		r.Notes = append(r.Notes, "no cell has two launches, so the noise is unknown")
	}
	return r
}

// OfCurves reports receipts as curves. The result is false if no axis was asked for, and none is to be had.
func OfCurves(title string, all []receipts.Receipt, axes Axes) (Report, bool, error) {
	points, err := CurvePoints(all, axes)
	if len(points) == 0 {
		return Report{}, false, err
	}
	shared, runs := receipts.Shared(mapped(points, func(p CurvePoint) receipts.Conditions { return p.Conditions })...), lo.UniqBy(all, func(r receipts.Receipt) string { return r.Run })
	r := Report{Context: contextOf(shared, lo.Ternary(len(runs) == 1, "run "+all[0].Run, Count(len(runs), "run"))), Details: factsOf(shared)}.withCurves(title, points)
	var placeless []string
	for _, cell := range Cells(slices.DeleteFunc(standing(all), isLoss)) {
		if _, test, ok := numberOf(cell[0], points[0].Key); !ok {
			value := cell[0].Conditions[points[0].Key]
			placeless = append(placeless, lo.Ternary(value == "", cmp.Or(test, cell[0].Label, cell[0].Metric), points[0].Key+"="+value))
		}
	}
	if len(placeless) > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("left out, for want of a number for %s: %s (%s)", points[0].Key, Count(len(placeless), "cell"), cutTo(strings.Join(lo.Uniq(placeless), ", "), 80)))
	}
	if len(runs) > 1 {
		r.Warnings = append(r.Warnings, "the points come from several runs, and the intervals hold none of the drift between them")
	}
	return r, true, nil
}
