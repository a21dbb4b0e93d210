package chart

import (
	"flag"
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// TestMain fixes the properties' seed, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func tickTexts(axis Axis, values ...float64) (texts []string) {
	for _, tick := range axis.fit(values, 0.05).ticks(8) {
		texts = append(texts, tick.Text)
	}
	return texts
}

func TestTicksAreRound(t *testing.T) {
	on := func(month time.Month, day, hour int) float64 {
		return At(time.Date(2026, month, day, hour, 0, 0, 0, time.Local))
	}
	for _, test := range []struct {
		axis      Axis
		low, high float64
		want      []string
	}{
		{Axis{}, 131, 149, []string{"135", "140", "145"}},
		{Axis{}, -0.2, 0.3, []string{"−0.2", "−0.1", "0", "0.1", "0.2", "0.3"}},
		{Axis{}, 0, 295000, []string{"0", "50k", "100k", "150k", "200k", "250k", "300k"}},
		{Axis{}, 100010, 100040, []string{"100010", "100015", "100020", "100025", "100030", "100035", "100040"}},
		{Axis{Whole: true}, 1, 3, []string{"1", "2", "3"}},
		{Axis{Scale: Log}, 0.001, 0.9, []string{"0.001", "0.01", "0.1", "1"}},
		{Axis{Scale: Doubling}, 4096, 32768, []string{"4096", "8192", "16384", "32768"}},
		{Axis{Scale: Time}, on(1, 1, 0), on(12, 1, 0), []string{"Jan 2026", "Mar 2026", "May 2026", "Jul 2026", "Sep 2026", "Nov 2026"}},
		{Axis{Scale: Time}, on(6, 1, 20), on(6, 2, 6), []string{"21:00", "2 Jun", "03:00", "06:00"}},
	} {
		if diff := cmp.Diff(test.want, tickTexts(test.axis, test.low, test.high)); diff != "" {
			t.Errorf("from %g to %g:\n%s", test.low, test.high, diff)
		}
	}
}

func TestAnyValuesLieInOrderWithinTheChart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		axis := Axis{Scale: rapid.SampledFrom([]Scale{Linear, Log, Doubling, Time}).Draw(t, "scale")}
		number := rapid.Float64Range(-1e60, 1e60).Filter(func(v float64) bool { return v == 0 || math.Abs(v) >= 1e-60 })
		if axis.Scale == Time {
			number = rapid.Float64Range(-6e10, 2.5e11) // the years 68 to 9892
		}
		values := rapid.SliceOfN(number.Filter(axis.holds), 1, 4).Draw(t, "values")
		r := axis.fit(values, 0.05)
		for _, a := range values {
			for _, b := range values {
				if at := r.place(a); !(at >= 0 && at <= 100) || a < b && at > r.place(b) {
					t.Fatalf("%g is at %v, and %g at %v", a, at, b, r.place(b))
				}
			}
		}
		if ticks := r.ticks(8); len(ticks) == 0 || len(ticks) > 12 {
			t.Fatalf("the ticks are %v", ticks)
		}
	})
}

func TestLabelsOfNeighboursDoNotCoverEachOther(t *testing.T) {
	points := []Point{{X: 0, Y: 0, Label: "IQ2_XS"}, {X: 5, Y: 5, Label: "Q4_K_M"}, {X: 5.2, Y: 5.4, Label: "Q4_K_S"}, {X: 5.3, Y: 4.7, Label: "Q4_1"}, {X: 9, Y: 9, Label: "Q8_0"}}
	marks := Plot{Lines: []Line{{Points: points}}}.Draw().Layers[0].Marks
	for i, mark := range marks {
		for _, other := range marks[:i] {
			if mark.Label == "" || mark.meets(other, wide) || !mark.Minor && !other.Minor && mark.meets(other, narrow) {
				t.Errorf("%s covers %s", mark.Label, other.Label)
			}
		}
	}
}

func TestAVastIntervalRunsOffTheForest(t *testing.T) {
	forest := NewForest([]Estimate{{new(10.0), new(8.0), new(12.0), false}, {new(-5.0), new(-20.0), new(1e9), false}, {}, {Change: new(12e3), Aside: true}}, 2)
	if loss := forest.Rows[3]; loss.Known || !loss.OpenRight {
		t.Errorf("the one that is aside is %+v", loss)
	}
	narrow, vast, unknown := forest.Rows[0], forest.Rows[1], forest.Rows[2]
	if narrow.From <= forest.MarginLeft+forest.MarginWidth || narrow.To-narrow.From < 5 || narrow.OpenRight {
		t.Errorf("the narrow interval is %+v", narrow)
	}
	if vast.At >= forest.Zero || !vast.OpenRight || vast.OpenLeft || unknown.Known {
		t.Errorf("the others are %+v and %+v", vast, unknown)
	}
}
