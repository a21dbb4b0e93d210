package queue

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
)

const longestRequest = 64 << 10

// A Request is what a submission chooses. Anybody who can write to the database
// can make one, so a daemon trusts none of it: see Apply.
type Request struct {
	// Sets and Tags are key=value, as on the command line.
	Sets []string `json:"set,omitempty"`
	Tags []string `json:"tag,omitempty"`
	Note string   `json:"note,omitempty"`
	AB   *AB      `json:"ab,omitempty"`
	// Alert is set if the job confirms or bisects that alert.
	Alert  int64   `json:"alert,omitempty"`
	Bisect *Bisect `json:"bisect,omitempty"`
	// Command is kept with the run as a record, and never executed.
	Command []string `json:"command,omitempty"`
}

// An AB is an orchestrator.ABOptions as it is stored.
type AB struct {
	Base          string  `json:"base"`
	Candidate     string  `json:"candidate"`
	Self          bool    `json:"self,omitempty"`
	MaxRounds     int     `json:"max_rounds"`
	MarginPct     float64 `json:"margin_pct"`
	PrecisionPct  float64 `json:"precision_pct,omitempty"`
	BudgetSeconds float64 `json:"budget_seconds,omitempty"`
	MinRounds     int     `json:"min_rounds,omitempty"`
	UntilProven   bool    `json:"until_proven,omitempty"`
	Check         bool    `json:"check,omitempty"`
	Resident      bool    `json:"resident,omitempty"`
}

// A Bisect asks for the commit between two that made the sweep slower.
type Bisect struct {
	Good      string  `json:"good"`
	Bad       string  `json:"bad"`
	MaxRounds int     `json:"max_rounds"`
	MarginPct float64 `json:"margin_pct"`
	// Failed looks for the commit that made it fail instead.
	Failed bool `json:"failed,omitempty"`
}

// ABOf returns the options as it is stored.
func ABOf(c orchestrator.ABOptions) *AB {
	return &AB{c.Base.String(), c.Candidate.String(), c.Self, c.Rule.MaxRounds, c.Rule.MarginPct, c.Rule.PrecisionPct, c.Budget.Seconds(), c.Rule.MinRounds, c.Rule.UntilProven, c.Checked, c.Resident}
}

// ParseRequest refuses what it does not know, so that a daemon never does
// something other than a newer benchd asked for.
func ParseRequest(content []byte) (request Request, err error) {
	if len(content) > longestRequest {
		return request, fmt.Errorf("a request may have at most %d bytes", longestRequest)
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, fmt.Errorf("this daemon cannot read the request (%w); is it older than the benchd that submitted it?", err)
	}
	return request, nil
}

// Apply returns the sweep as the request narrows it, and its options if it is an
// A/B. It can only choose among what the sweep's file offers.
func (r Request) Apply(original *sweep.Sweep) (*sweep.Sweep, *orchestrator.ABOptions, error) {
	s := original.Clone()
	for _, set := range r.Sets {
		key, values, _ := sweep.SplitSetting(set)
		if err := s.Choose(key, values); err != nil {
			return nil, nil, err
		}
	}
	for _, tag := range r.Tags {
		key, value, _ := strings.Cut(tag, "=")
		if err := s.Tag(key, value); err != nil {
			return nil, nil, err
		}
	}
	// Both measure builds that exist, or that the repository's own command makes.
	if r.Alert != 0 {
		s.Prepare = nil
	}
	if b := r.Bisect; b != nil {
		return s, nil, errors.Join(s.Clone().Choose("build", []string{b.Good, b.Bad}), orchestrator.ABOptions{Rule: abtest.Rule{MaxRounds: b.MaxRounds}}.Check())
	}
	if r.AB == nil {
		return s, nil, nil
	}
	abOptions := &orchestrator.ABOptions{
		Self: r.AB.Self, Checked: r.AB.Check, Resident: r.AB.Resident, FromFileOnly: true, Budget: time.Duration(r.AB.BudgetSeconds * float64(time.Second)),
		Rule: abtest.Rule{
			MinRounds: r.AB.MinRounds, MaxRounds: r.AB.MaxRounds, MarginPct: r.AB.MarginPct, PrecisionPct: r.AB.PrecisionPct, Exhaustive: r.AB.Self, UntilProven: r.AB.UntilProven,
		},
	}
	var faults [4]error
	abOptions.Base, faults[0] = receipts.ParseSelector(r.AB.Base)
	abOptions.Candidate, faults[1] = receipts.ParseSelector(r.AB.Candidate)
	_, faults[2] = abOptions.Sides(s)
	faults[3] = abOptions.Check()
	return s, abOptions, errors.Join(faults[:]...)
}
