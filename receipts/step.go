package receipts

import "time"

// A Series is one workload on one machine through time.
type Series struct {
	// ID is the column "series" of the view receipts.
	ID string `json:"series"`
	// Conditions are those of the workload and the machine.
	Conditions Conditions `json:"conditions"`
	Metric     string     `json:"metric"`
	Better     Direction  `json:"better"`
	Lane       string     `json:"lane,omitempty"`
	// Points are oldest first.
	Points []Point `json:"points"`
}

// A Point is what one run measured for a series, without retracted receipts.
type Point struct {
	Run   string `json:"run"`
	Sweep string `json:"sweep"`
	// Receipt is the ID of the run's first ok receipt, or else of its first
	// failure. At and Conditions are that receipt's.
	Receipt string    `json:"receipt"`
	At      time.Time `json:"at"`
	// Conditions are those of the build and the environment. Points share them.
	Conditions Conditions `json:"conditions"`
	// Value and PeakMemGB are medians over the ok receipts, and nil without any.
	Value     *float64 `json:"value"`
	PeakMemGB *float64 `json:"peak_mem_gb"`
	NOK       int      `json:"n_ok"`
	// NFailed counts the receipts that are failed, timeout or invalid.
	NFailed int `json:"n_failed"`
	// Unfinished is set while the run goes on, and if benchd was killed.
	Unfinished bool `json:"unfinished"`
}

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
}
