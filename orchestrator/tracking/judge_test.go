package tracking

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

var years = flag.Int("years", 50, "how many series of a year the night-by-night test feeds")

// feed judges a series after each night as a check does, without confirmations,
// and returns its members with the night on which each was raised.
func feed(nights int, value func(night int) float64) (members []member, raisedOn []int) {
	series := store.Series{Metric: receipts.TokensPerSecond, Better: receipts.Higher}
	var points []store.Point
	for night := range nights {
		points = append(points, store.Point{Run: fmt.Sprint(night), At: time.Unix(int64(night)*86400, 0), Value: new(value(night)), NOK: 1})
		depth := recentRuns
		if night%7 == 0 {
			depth = yearOfRuns
		}
		series.Points = points[max(0, night-depth):]
		judged := judgeSeries(valueTrace(series, nightly(receipts.DefaultMarginPct)), members, receipts.DefaultMarginPct, false)
		for _, m := range judged.changed {
			m.active = m.recoveredAt == nil
			members[m.alert] = m
		}
		for _, f := range judged.found {
			f.alert = int64(len(members))
			members, raisedOn = append(members, f.member), append(raisedOn, night)
		}
	}
	return members, raisedOn
}

// noisy returns a level with 1% noise.
func noisy(random *rand.Rand, correlation, outliers float64, level func(night int) float64) func(int) float64 {
	noise := random.NormFloat64()
	return func(night int) float64 {
		noise = correlation*noise + math.Sqrt(1-correlation*correlation)*random.NormFloat64()
		if random.Float64() < outliers {
			return level(night) * (0.7 + 0.2*random.Float64())
		}
		return level(night) * (1 + noise/100)
	}
}

// levels is 100 at first, and then each pair's level from its night on.
func levels(changes ...[2]float64) func(int) float64 {
	return func(night int) float64 {
		level := 100.0
		for _, change := range changes {
			if float64(night) >= change[0] {
				level = change[1]
			}
		}
		return level
	}
}

func TestNightByNightAStepAlertsSoonAndNoiseHardlyEver(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(uint64(*years), 5))
	var delays []int
	falseAlerts, amiss := 0, 0
	for range *years {
		members, _ := feed(365, noisy(random, 0, 0, levels()))
		falseAlerts += len(members)
		at := 20 + random.IntN(100)
		_, raisedOn := feed(at+15, noisy(random, 0, 0, levels([2]float64{float64(at), 95})))
		if raisedOn = slices.DeleteFunc(raisedOn, func(night int) bool { return night < at }); len(raisedOn) != 1 {
			t.Logf("a step on night %d raised alerts on %v", at, raisedOn)
			raisedOn, amiss = []int{at + 365}, amiss+1
		}
		delays = append(delays, raisedOn[0]-at+1)
	}
	slices.Sort(delays)
	median, rate := delays[len(delays)/2], float64(falseAlerts)/float64(*years)
	t.Logf("a 5%% step alerts on its night %d (median; %d at worst), and noise %.4f times a year", median, delays[len(delays)-1], rate)
	if median > 3 || rate > 0.02 || amiss > *years/100 {
		t.Fail()
	}
}

func TestNightByNightEachChangeIsRaisedOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		level func(int) float64
		want  string
	}{
		"no change":            {levels(), ""},
		"a small step":         {levels([2]float64{40, 96.5}), "slower "},
		"two steps":            {levels([2]float64{40, 94}, [2]float64{70, 88}), "slower slower "},
		"a step and its fix":   {levels([2]float64{40, 92}, [2]float64{60, 100}), "slower,recovered "},
		"a step that is back":  {levels([2]float64{40, 92}, [2]float64{60, 100}, [2]float64{90, 92}), "slower,recovered slower "},
		"a gain and its loss":  {levels([2]float64{40, 110}, [2]float64{70, 100}), "faster,recovered slower "},
		"half a fix":           {levels([2]float64{40, 80}, [2]float64{70, 92}), "slower faster "},
		"a drift of 5% a year": {func(night int) float64 { return 100 - 5*float64(night)/365 }, "slower "},
	} {
		const tries = 12
		nights, right := 160, 0
		if name == "a drift of 5% a year" {
			nights = 300
		}
		var wrong []string
		for seed := range tries {
			members, _ := feed(nights, noisy(rand.New(rand.NewPCG(uint64(seed), 6)), 0.5*float64(seed%2), 0.02, c.level))
			got := ""
			for _, m := range members {
				if got += string(m.kind); m.recoveredAt != nil {
					got += ",recovered"
				}
				got += " "
			}
			if got == c.want {
				right++
			} else {
				wrong = append(wrong, got)
			}
		}
		if t.Log(name, wrong); right < tries-1 {
			t.Errorf("%s gave %q, want %q", name, wrong, c.want)
		}
	}
}

func TestADriftThatGoesOnKeepsItsAlertUpToDateAndHidesNoLargeStep(t *testing.T) {
	t.Parallel()
	const tries = 20
	var wrong []string
	for seed := range tries {
		members, raisedOn := feed(160, noisy(rand.New(rand.NewPCG(uint64(seed), 7)), 0, 0, func(night int) float64 {
			return levels([2]float64{150, 90})(night) - 0.06*float64(night)
		}))
		if len(members) != 2 || !members[0].step.Drift || members[0].size() < 6 || raisedOn[1] < 150 {
			wrong = append(wrong, fmt.Sprintf("%v, the first of %.1f%%", raisedOn, members[0].size()))
		}
	}
	if t.Log(wrong); len(wrong) > tries/10 {
		t.Errorf("alerts were raised on the nights %q", wrong)
	}
}

func TestOneBadNightIsSuspectOnlyOnANewBuild(t *testing.T) {
	for name, c := range map[string]struct {
		values []float64
		builds string
		// good is the night that the A/B would go back to, or -1 for no suspicion.
		good int
	}{
		"new build":             {[]float64{100, 101, 99, 100, 100, 90}, "abcdef", 4},
		"same build":            {[]float64{100, 101, 99, 100, 100, 90}, "abcdee", -1},
		"faster":                {[]float64{100, 101, 99, 100, 100, 110}, "abcdef", -1},
		"within the margin":     {[]float64{100, 100, 100, 100, 100, 98.5}, "abcdef", -1},
		"within the noise":      {[]float64{100, 106, 95, 103, 97, 93}, "abcdef", -1},
		"slow the night before": {[]float64{100, 101, 99, 100, 100, 100, 91, 90}, "abcdefgh", 5},
		"three nights before":   {[]float64{100, 101, 99.5, 90}, "abcd", 2},
	} {
		series := store.Series{Better: receipts.Higher}
		for night, value := range c.values {
			series.Points = append(series.Points, store.Point{
				Run: fmt.Sprint(night), At: time.Unix(int64(night), 0), Value: &value, NOK: 1, Conditions: receipts.Conditions{"commit": c.builds[night : night+1]},
			})
		}
		good := "-1"
		for _, f := range judgeSeries(valueTrace(series, nightly(2)), nil, 2, true).found {
			good = f.good.Run
		}
		if good != fmt.Sprint(c.good) {
			t.Errorf("%s: the good night is %s, want %d", name, good, c.good)
		}
	}
}
