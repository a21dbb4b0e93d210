package api

import (
	"cmp"
	"strconv"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts"
)

// longestBudget keeps a number of seconds within what a time.Duration holds.
const longestBudget = 365 * 24 * time.Hour

// A Submission names a sweep that a daemon serves, and chooses among its values.
// It is a type of its own so that nothing else in a queue.Request can be sent.
type Submission struct {
	Sweep string   `json:"sweep"`
	Host  string   `json:"host,omitempty"`
	Sets  []string `json:"set,omitempty"`
	Tags  []string `json:"tag,omitempty"`
	Note  string   `json:"note,omitempty"`
	AB    *AB      `json:"ab,omitempty"`
}

// An AB makes a submission an A/B. A nil pointer is ab's default.
type AB struct {
	Base          string   `json:"base"`
	Candidate     string   `json:"candidate"`
	Self          bool     `json:"self,omitempty"`
	MaxRounds     *int     `json:"max_rounds,omitempty"`
	MarginPct     *float64 `json:"margin_pct,omitempty"`
	PrecisionPct  float64  `json:"precision_pct,omitempty"`
	BudgetSeconds float64  `json:"budget_seconds,omitempty"`
	MinRounds     int      `json:"min_rounds,omitempty"`
	UntilProven   bool     `json:"until_proven,omitempty"`
	Check         bool     `json:"check,omitempty"`
	Resident      bool     `json:"resident,omitempty"`
}

// SubmissionOf returns what a client sends for s.
func SubmissionOf(s queue.Submission) Submission {
	sent := Submission{Sweep: s.Sweep, Host: s.Host, Sets: s.Request.Sets, Tags: s.Request.Tags, Note: s.Request.Note}
	if ab := s.Request.AB; ab != nil {
		sent.AB = &AB{ab.Base, ab.Candidate, ab.Self, &ab.MaxRounds, &ab.MarginPct, ab.PrecisionPct, ab.BudgetSeconds, ab.MinRounds, ab.UntilProven, ab.Check, ab.Resident}
	}
	return sent
}

// ForQueue checks the submission, and fills in its defaults.
func (s Submission) ForQueue(by string) (queue.Submission, error) {
	queued := queue.Submission{Sweep: s.Sweep, Host: s.Host, By: by, Request: queue.Request{Sets: s.Sets, Tags: s.Tags, Note: s.Note}}
	if s.Sweep == "" {
		return queued, badRequestf(`"sweep" is missing; %s/devices lists those that each host serves`, Prefix)
	}
	if s.AB != nil {
		ab := &queue.AB{
			Base: s.AB.Base, Candidate: s.AB.Candidate, Self: s.AB.Self, PrecisionPct: s.AB.PrecisionPct, BudgetSeconds: s.AB.BudgetSeconds,
			MinRounds: s.AB.MinRounds, UntilProven: s.AB.UntilProven, Check: s.AB.Check, Resident: s.AB.Resident,
			MaxRounds: *cmp.Or(s.AB.MaxRounds, new(max(abtest.DefaultMaxRounds, s.AB.MinRounds))), MarginPct: *cmp.Or(s.AB.MarginPct, new(receipts.DefaultMarginPct)),
		}
		switch {
		case !ab.Self && (ab.Base == "" || ab.Candidate == ""), ab.Self && ab.Candidate != "":
			return queued, badRequestf(`an A/B takes "base" and "candidate", or "self" and no candidate`)
		case !isPercentage(ab.MarginPct) || !isPercentage(ab.PrecisionPct):
			return queued, badRequestf(`"margin_pct" and "precision_pct" have to be from 0 to below 100`)
		case ab.BudgetSeconds < 0 || ab.BudgetSeconds > longestBudget.Seconds():
			return queued, badRequestf(`"budget_seconds" has to be from 0 to a year's`)
		}
		queued.Request.AB = ab
	}
	queued.Request.Command = commandFor(queued)
	return queued, nil
}

// commandFor returns the command that repeats a submission. Reports offer it to
// be pasted into a shell, so it is made here and never taken from the caller.
func commandFor(s queue.Submission) []string {
	command := []string{"benchd", "submit", s.Sweep}
	flag := func(name string, given bool, value string) {
		if given {
			command = append(command, name, value)
		}
	}
	if ab := s.Request.AB; ab != nil {
		for _, side := range []string{ab.Base, ab.Candidate} {
			if side != "" {
				command = append(command, side)
			}
		}
		if ab.Self {
			command = append(command, "--self")
		}
		if ab.UntilProven {
			command = append(command, "--wait", "--fail-on", "unproven")
		}
		if ab.Resident {
			command = append(command, "--resident")
		}
		if ab.Check {
			command = append(command, "--check")
		}
		flag("--min-rounds", ab.MinRounds > 0, strconv.Itoa(ab.MinRounds))
		flag("--max-rounds", ab.MaxRounds != abtest.DefaultMaxRounds, strconv.Itoa(ab.MaxRounds))
		flag("--margin", ab.MarginPct != receipts.DefaultMarginPct, strconv.FormatFloat(ab.MarginPct, 'f', -1, 64))
		flag("--precision", ab.PrecisionPct > 0, strconv.FormatFloat(ab.PrecisionPct, 'f', -1, 64))
		flag("--budget", ab.BudgetSeconds > 0, time.Duration(ab.BudgetSeconds*float64(time.Second)).String())
	}
	for _, set := range s.Request.Sets {
		flag("--set", true, set)
	}
	for _, tag := range s.Request.Tags {
		flag("--tag", true, tag)
	}
	flag("--host", s.Host != "", s.Host)
	return append(command, "--wait")
}
