package receipts

import "time"

// PeakMemory is the metric of a step in a series' memory.
const PeakMemory = "peak_mem_gb"

// Changes maps conditions to their old and new value. One that is absent is nil.
type Changes map[string][2]*string

// ChangesBetween returns the conditions that differ.
func ChangesBetween(before, after Conditions) Changes {
	changes := Changes{}
	for _, key := range Varying(before, after) {
		var pair [2]*string
		for i, value := range []string{before[key], after[key]} {
			if value != "" {
				pair[i] = &value
			}
		}
		changes[key] = pair
	}
	return changes
}

// Of returns the changes of one class.
func (c Changes) Of(class Class) Changes {
	part := Changes{}
	for key, pair := range c {
		if ClassOf(key) == class {
			part[key] = pair
		}
	}
	return part
}

// A Step is a lasting change in a series.
type Step struct {
	Series string `json:"series"`
	// Conditions are all those of the first receipt at the new level.
	Conditions Conditions `json:"conditions"`
	// Lane is the series' own, such as a hand-kept label, unless it is the build's name.
	Lane string `json:"lane,omitempty"`
	// Metric is the series' own, or PeakMemory.
	Metric string    `json:"metric"`
	Better Direction `json:"better"`
	// At is when the first receipt at the new level was measured, and BeforeAt
	// the last run at the old one. A drift is At where it passed the margin.
	At       time.Time `json:"at"`
	BeforeAt time.Time `json:"before_at"`
	// Before and After are the levels. After is nil for a cell that began to fail.
	Before   *float64 `json:"before"`
	After    *float64 `json:"after"`
	DeltaPct *float64 `json:"delta_pct"`
	// Worse follows Better.
	Worse bool `json:"worse"`
	// Drift is set if the level moved gradually.
	Drift   bool    `json:"drift"`
	Changed Changes `json:"changed"`
	// Run and Receipt are the first at the new level, and BeforeRun the last at the old.
	Run       string `json:"run"`
	Receipt   string `json:"receipt"`
	BeforeRun string `json:"before_run"`
	// Guessed is set if nobody has said which way the metric improves, so that Worse may be wrong.
	Guessed bool `json:"guessed,omitempty"`
	// A cell that began to fail has done so in NFailed of the NLaunches since.
	NFailed   int `json:"n_failed,omitempty"`
	NLaunches int `json:"n_launches,omitempty"`
	// Missing is set for a test that has stopped appearing. Run is the first without it, and Receipt one of that run's.
	Missing bool `json:"missing,omitempty"`
}
