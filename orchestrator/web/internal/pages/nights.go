package pages

import (
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	// A night's results may be imported as many runs. Those that began this close to the newest are judged with it.
	oneNight = 12 * time.Hour
	// A test is missed for this many nights. Then there is an alert, which somebody can dismiss.
	nightsMissed = 3
)

// nightsOf cuts one sweep's runs on one host, newest first, into stretches that share their array.
func nightsOf(runs []store.RunOutcome) (nights [][]store.RunOutcome) {
	for len(runs) > 0 {
		n := lo.CountBy(runs, func(r store.RunOutcome) bool { return runs[0].StartedAt.Sub(r.StartedAt) < oneNight })
		nights, runs = append(nights, runs[:n]), runs[n:]
	}
	return nights
}

// markIncomplete marks the newest import of each night that has some, but not all, of the series that came
// two nights running. A harness that crashes writes no row, so the rows that it did write prove nothing.
func markIncomplete(nights [][]store.RunOutcome) {
	series := mapped(nights, func(night []store.RunOutcome) map[[16]byte]struct{} {
		return lo.Keyify(lo.FlatMap(night, func(r store.RunOutcome, _ int) [][16]byte { return r.Series }))
	})
	for i, night := range nights {
		for before := i + 1; before <= i+nightsMissed && before+1 < len(nights); before++ {
			var came, missing bool
			for id := range series[before] {
				if lo.HasKey(series[before+1], id) {
					has := lo.HasKey(series[i], id)
					came, missing = came || has, missing || !has
				}
			}
			if came && missing {
				_, newest, _ := lo.FindIndexOf(night, func(r store.RunOutcome) bool { return len(r.Series) > 0 })
				night[newest].Incomplete = true
			}
		}
	}
}
