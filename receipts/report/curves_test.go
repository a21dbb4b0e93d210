package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

// byDepth has flash attention behind at first, and ahead from 16,384 on.
func byDepth() (all []receipts.Receipt) {
	for _, depth := range []int{16384, 0, 4096} {
		for flash, speed := range map[string]float64{"off": 100 - float64(depth)/400, "on": 91 - float64(depth)/2000} {
			for _, luck := range []float64{0.998, 1, 1.002} {
				all = append(all, receipts.Receipt{
					Run: "r", Status: receipts.OK, Metric: receipts.TokensPerSecond, Better: receipts.Higher, Value: new(speed * luck),
					Conditions: receipts.Conditions{"flash_attn": flash, "gpu": "A", "host": "a", "test": strings.TrimSuffix(fmt.Sprint("tg64@d", depth), "@d0")},
				})
			}
		}
	}
	return all
}

func TestCurvesAreInNumericOrderAndNameTheirCrossover(t *testing.T) {
	r, _, err := OfCurves("s", byDepth(), Axes{X: "depth"})
	if want := "flash_attn=on overtakes flash_attn=off between n_depth 0 and 16384"; err != nil || !strings.Contains(r.Headline, want) {
		t.Errorf("%q, %v", r.Headline, err)
	}
	if xs := mapped(r.Table.Rows, func(row []string) string { return row[0] }); !slices.Equal(xs, []string{"0", "4096", "16384"}) {
		t.Errorf("the rows are %v", r.Table.Rows)
	}
	for _, axes := range []Axes{{X: "flash_attn"}, {X: "gen"}, {X: "depth", By: []string{"flash"}}} {
		if _, _, err := OfCurves("s", byDepth(), axes); err == nil {
			t.Errorf("%v is accepted", axes)
		}
	}
}

func TestTwoHostsNeverShareAPoint(t *testing.T) {
	other := mapped(byDepth(), func(r receipts.Receipt) receipts.Receipt {
		r.Conditions = r.Conditions.With(receipts.Conditions{"host": "b"})
		return r
	})
	for _, all := range [][]receipts.Receipt{append(byDepth(), other...), NewPublic().Receipts(append(byDepth(), other...)...)} {
		if points, _ := CurvePoints(all, Axes{By: []string{"gpu"}}); len(points) != 12 || points[0].Curve == points[1].Curve {
			t.Errorf("the points are %+v", points)
		}
	}
}

func TestASummaryNamesTheFastestAndItsTies(t *testing.T) {
	notes := Summary(receipts.Run{}, byDepth()).Notes
	for _, want := range []string{
		"tg64: the best t/s is with flash_attn=off, ahead of all the rest", "tg64@d4096: the best t/s is with flash_attn=off; flash_attn=on cannot be told from it",
	} {
		if !slices.Contains(notes, want) {
			t.Errorf("%q is not among %q", want, notes)
		}
	}
}
