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

func changed(all []receipts.Receipt, change func(receipts.Conditions) receipts.Conditions) []receipts.Receipt {
	return mapped(all, func(r receipts.Receipt) receipts.Receipt {
		r.Conditions = r.Conditions.With(change(r.Conditions))
		return r
	})
}

func TestJoinedKeysShareAChart(t *testing.T) {
	for _, leader := range []string{"flash_attn", "test"} {
		all := changed(byDepth(), func(c receipts.Conditions) receipts.Conditions { return receipts.Conditions{"joined": c[leader]} })
		if r, _, _ := OfCurves("s", all, Axes{X: "depth", By: []string{"flash_attn"}}); !strings.Contains(r.Headline, "overtakes") || !strings.Contains(r.Headline, "joined") {
			t.Errorf("joined to %s: %s", leader, r.Headline)
		}
	}
}

func TestTwoBackendsOrFilesNeverShareAPoint(t *testing.T) {
	for _, key := range []string{"backends", "model_size"} {
		var all []receipts.Receipt
		for _, value := range []string{"1", "2"} {
			all = append(all, changed(byDepth(), func(receipts.Conditions) receipts.Conditions { return receipts.Conditions{key: value} })...)
		}
		if points, _ := CurvePoints(all, Axes{X: "depth"}); len(points) != 12 || points[0].Curve == points[1].Curve || len(Summary(receipts.Run{}, all).Table.Rows) != 12 {
			t.Errorf("%s: the points are %+v", key, points)
		}
	}
}

func bySize() (all []receipts.Receipt) {
	for _, size := range []string{"1", "2", "auto"} {
		all = append(all, changed(byDepth(), func(receipts.Conditions) receipts.Conditions { return receipts.Conditions{"size": size} })...)
	}
	return all
}

func TestACellWithoutANumberIsNamed(t *testing.T) {
	if r, _, _ := OfCurves("s", bySize(), Axes{X: "size"}); !slices.Contains(r.Warnings, "left out, for want of a number for size: 6 cells (size=auto)") {
		t.Errorf("the warnings are %q", r.Warnings)
	}
}

func TestAPeakIsTheBestCellThatMeetsTheSLO(t *testing.T) {
	all := slices.DeleteFunc(bySize(), func(r receipts.Receipt) bool { return r.Conditions["test"] != "tg64" })
	for i, r := range all {
		if r.Conditions["size"] == "2" && r.Conditions["flash_attn"] == "off" {
			all[i].Observations = map[string]any{receipts.ObservedSLO: 200.0}
		}
	}
	if got := mapped(Peaks(all), func(p Peak) string { return fmt.Sprint(p.Curve, " ", *p.Value) }); !slices.Equal(got, []string{"flash_attn=off,size=1 100", "flash_attn=on,size=2 91"}) {
		t.Errorf("the peaks are %q", got)
	}
}
