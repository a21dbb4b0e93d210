package abtest

import (
	"cmp"
	"maps"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// A side holds the base's or the candidate's launches of one row.
type side struct {
	ok, notOK []*receipts.Receipt
	// silent counts the launches that ended without a word of this row.
	silent int
	// crashes counts those, and the launches that failed or timed out.
	crashes int
	// drifted holds the conditions that changed from one launch to the next.
	drifted []string
	// fixed is the latest Result.Fixed.
	fixed receipts.Conditions
}

func (s *side) failures() int { return len(s.notOK) + s.silent }
func (s *side) launches() int { return len(s.ok) + s.failures() }

func (s *side) add(result *Result, whole bool) (usable bool) {
	if result == nil {
		if whole {
			s.silent++
			s.crashes++
		}
		return false
	}
	r := &result.Receipt
	r.Better, r.Warnings = cmp.Or(r.KnownDirection(), r.Better), r.StandingWarnings()
	if r.Status == receipts.Failed || r.Status == receipts.Timeout {
		s.crashes++
	}
	switch {
	case r.Status != receipts.OK:
		s.notOK = append(s.notOK, r)
		return false
	case len(s.ok) > 0 && !maps.Equal(s.ok[0].Conditions, r.Conditions):
		s.drifted = append(s.drifted, receipts.Varying(s.ok[0].Conditions, r.Conditions)...)
	}
	s.ok, s.fixed = append(s.ok, r), result.Fixed
	return true
}

// counted returns the receipts that speak for the side.
func (s *side) counted() []*receipts.Receipt {
	if len(s.ok) > 0 {
		return s.ok
	}
	return s.notOK
}

func (s *side) median() *float64 {
	var values []float64
	for _, r := range s.ok {
		values = append(values, *r.Value)
	}
	if len(values) == 0 {
		return nil
	}
	return new(stats.Median(values))
}

func (s *side) peakMemGB() (peak *float64) {
	for _, r := range s.ok {
		if r.PeakMemGB != nil && (peak == nil || *r.PeakMemGB > *peak) {
			peak = r.PeakMemGB
		}
	}
	return peak
}

func (s *side) ids() (ids []string) {
	for _, r := range s.counted() {
		ids = append(ids, r.ID)
	}
	return ids
}
