package report

import (
	"cmp"
	"fmt"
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
	if len(tests) > mostTestsRanked {
		return nil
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
		notes = append(notes, strings.TrimPrefix(note, ": "))
	}
	return notes
}
