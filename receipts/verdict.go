package receipts

import "math"

// A Verdict answers "was it really faster?" for one pair of series.
type Verdict string

// The verdicts.
const (
	// Same: the interval lies within the margin.
	Same Verdict = "same"
	// Faster and Slower: the interval excludes 0 and the estimate is past the margin.
	Faster Verdict = "faster"
	Slower Verdict = "slower"
	// Inconclusive: the interval is too wide for any of those.
	Inconclusive Verdict = "inconclusive"
	// Unreplicated: there is a difference to show but no measure of noise.
	Unreplicated Verdict = "unreplicated"
	// Confounded: something besides the treatment differs.
	Confounded Verdict = "confounded"
	// CandidateFailed: the base ran and the candidate did not.
	CandidateFailed Verdict = "failed"
	// Unmatched: one side has nothing to pair with.
	Unmatched Verdict = "unmatched"
)

// Verdicts lists every verdict, in the order in which reports count them.
func Verdicts() []Verdict {
	return []Verdict{Faster, Slower, CandidateFailed, Same, Inconclusive, Unreplicated, Confounded, Unmatched}
}

// DefaultMarginPct is the largest change that still counts as none.
const DefaultMarginPct = 2.0

// A Method says where a comparison's interval comes from.
type Method string

// The methods. A comparison without an interval has none.
const (
	Sequential   Method = "sequential"
	PairedRounds Method = "paired rounds"
	RunsOfSides  Method = "run-to-run noise"
	History      Method = "series history"
)

// A Comparison is one row of delta or ab. A nil pointer is not known.
type Comparison struct {
	// Conditions are those that the two sides share.
	Conditions     Conditions `json:"conditions"`
	Metric         string     `json:"metric"`
	Better         Direction  `json:"better"`
	Base           *float64   `json:"base"`
	Candidate      *float64   `json:"candidate"`
	Delta          *float64   `json:"delta"`
	DeltaPct       *float64   `json:"delta_pct"`
	CILowPct       *float64   `json:"ci_low_pct"`
	CIHighPct      *float64   `json:"ci_high_pct"`
	NBase          int        `json:"n_base"`
	NCandidate     int        `json:"n_candidate"`
	PeakMemDeltaGB *float64   `json:"peak_mem_delta_gb"`
	Verdict        Verdict    `json:"verdict"`
	// Differs names the keys, besides the treatment, that confound the row.
	Differs   []string `json:"differs"`
	Warnings  []string `json:"warnings"`
	Method    *Method  `json:"method"`
	MarginPct float64  `json:"margin_pct"`
	// BaseOnly and CandidateOnly are the conditions that the sides do not share.
	BaseOnly      Conditions `json:"base_only"`
	CandidateOnly Conditions `json:"candidate_only"`
	BaseRun       *string    `json:"base_run"`
	CandidateRun  *string    `json:"candidate_run"`
	// RunsLeftOut counts the matching runs that the row's values do not use.
	RunsLeftOut int `json:"runs_left_out"`
}

// Judge turns an estimate and its interval, in percent, into a verdict.
func Judge(deltaPct, lowPct, highPct, marginPct float64, better Direction) Verdict {
	switch {
	case lowPct >= -marginPct && highPct <= marginPct:
		return Same
	case lowPct <= 0 && highPct >= 0, math.Abs(deltaPct) <= marginPct:
		return Inconclusive
	case (deltaPct > 0) == (better == Higher):
		return Faster
	}
	return Slower
}
