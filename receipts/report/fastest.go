package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// mostTestsRanked keeps the notes shorter than the table.
const mostTestsRanked = 12

// fastest says for each test which cell had the best median, and which cannot be told from it. sets holds each cell's conditions.
func fastest(cells [][]receipts.Receipt, sets []receipts.Conditions, keys []string) (notes []string) {
	keys = lo.Without(keys, "test")
	var points []CurvePoint
	for i, cell := range cells {
		if cell = standing(cell); len(cell) == 0 {
			continue
		}
		point := curvePointOf(cell)
		point.Group = sets[i]["test"]
		point.Curve = cmp.Or(selectorOf(lo.OmitByValues(lo.SliceToMap(keys, func(key string) (string, string) {
			return key, cmp.Or(valuesOf(sets[i], []string{key})[0], lo.Ternary(sets[i]["runner"] == "llama-bench", receipts.LlamaBenchDefault(key), ""))
		}), []string{""})), "the default")
		if point.Value != nil && !isLoss(cell[0]) && cell[0].KnownDirection() != "" {
			points = append(points, point)
		}
	}
	tests := lo.PartitionBy(points, func(p CurvePoint) [2]string { return [2]string{p.Group, p.Metric} })
	if len(tests) > mostTestsRanked && len(tests) < len(points) {
		return []string{fmt.Sprintf("with more than %d tests, no fastest cell is named; benchd delta judges two", mostTestsRanked)}
	}
	for _, rivals := range lo.Filter(tests, func(rivals []CurvePoint, _ int) bool { return len(rivals) > 1 }) {
		slices.SortStableFunc(rivals, func(a, b CurvePoint) int {
			return cmp.Compare(*b.Value, *a.Value) * lo.Ternary(a.Better == receipts.Lower, -1, 1)
		})
		// Any pair might have come out on top, so each gets a share of the 5%.
		best, alpha := rivals[0], 0.1/float64(len(rivals)*(len(rivals)-1))
		ties := lo.FilterMap(rivals[1:], func(p CurvePoint, _ int) (string, bool) { return p.Curve, !best.leads(p, alpha) })
		note := fmt.Sprintf("%s: the best %s is with %s", best.Group, unit(best.Metric), best.Curve)
		switch {
		case best.Launches < 2:
			note += ", but one launch shows no noise"
		case len(ties) == 0:
			note += ", ahead of all the rest"
		case len(ties) > 4:
			note += fmt.Sprintf("; %s and %d more cannot be told from it", strings.Join(ties[:3], ", "), len(ties)-3)
		default:
			note += "; " + strings.Join(ties, " and ") + " cannot be told from it"
		}
		if len(best.Failures) > 0 {
			note += "; not all its launches worked"
		}
		notes = append(notes, strings.TrimPrefix(note, ": "))
	}
	return notes
}

// A Peak is the best cell that a tuning found at one value of one numeric setting.
type Peak struct{ CurvePoint }

// IsTuning reports whether tune made the run.
func IsTuning(run receipts.Run) bool {
	return run.Kind == receipts.ABRun && (run.Sweep == "tune" || strings.HasPrefix(run.Sweep, "tune:"))
}

// Peaks returns them for each test and metric, in the order of setting and value. Curve names
// the cell. A cell with a launch that misses an slo is passed over, and a value at which
// nothing is left has a Peak without a Value.
func Peaks(all []receipts.Receipt) (peaks []Peak) {
	all = slices.DeleteFunc(standing(all), isLoss)
	settings := settingsOf(all)
	cellOf := func(r receipts.Receipt) string { return fingerprint(settings(r)) }
	missed := map[string]bool{}
	for _, r := range all {
		if limit := observed(receipts.ObservedSLO)(r); limit != nil && r.Value != nil && *r.Value != *limit && *r.Value > *limit != (r.Better == receipts.Higher) {
			missed[cellOf(r)] = true
		}
	}
	cells := regrouped(Cells(all), func(r receipts.Receipt) string { return cellOf(r) + r.Metric })
	tests := lo.PartitionBy(cells, func(cell []receipts.Receipt) [2]string { return [2]string{cell[0].Conditions["test"], cell[0].Metric} })
	for _, rivals := range tests {
		sets := mapped(rivals, func(cell []receipts.Receipt) receipts.Conditions { return settings(cell[0]) })
		points, names := mapped(rivals, curvePointOf), groupNames(sets)
		for _, key := range inReadingOrder(numericKeys(rivals, 2, receipts.Varying(sets...))) {
			best := map[float64]CurvePoint{}
			for i, p := range points {
				x, _, ok := numberOf(rivals[i][0], key)
				if !ok {
					continue
				}
				p.Group, p.Curve, p.Key, p.X = rowName([]string{sets[i]["test"], unit(p.Metric)}), names[i], key, x
				if missed[cellOf(rivals[i][0])] {
					p.Value, p.Low, p.High, p.Failures = nil, nil, nil, []string{"it missed the slo"}
				}
				if held := best[x]; held.Value == nil || p.Value != nil && *p.Value > *held.Value == (p.Better != receipts.Lower) {
					best[x] = p
				}
			}
			for _, x := range slices.Sorted(maps.Keys(best)) {
				peaks = append(peaks, Peak{best[x]})
			}
		}
	}
	return peaks
}
