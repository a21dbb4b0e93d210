package receipts

import "time"

// A Record is a line of an export: a receipt, and all else that the answers
// drawn from it depend on.
type Record struct {
	Receipt
	// RunDetails is on every record, so that any choice of an export's lines is
	// an export too. Records of one run may share it.
	RunDetails *RunDetails `json:"run_details,omitempty"`
	// Retractions are the receipt's, oldest first, those that were undone included.
	Retractions []Retraction `json:"retractions,omitempty"`
	// Origin is on a record on its way from a file to the store, and in no export.
	Origin *Origin `json:"benchd_origin,omitempty"`
}

// An Origin is what, beside its result and its conditions, the ID of an imported
// receipt was made from. With it the store can find the same row under other conditions.
type Origin struct {
	// Block stands for the table or the output that the row is part of.
	Block string `json:"block"`
	// Run, Label and Better are empty unless the file gave them.
	Run    string     `json:"run,omitempty"`
	Label  string     `json:"label,omitempty"`
	Better Direction  `json:"better,omitempty"`
	Tags   Conditions `json:"tags,omitempty"`
	// HandKept is set for a row of a table kept by hand.
	HandKept bool `json:"hand_kept,omitempty"`
	// RetractMisread has the record take the place of such a receipt.
	RetractMisread bool `json:"retract_misread,omitempty"`
}

// RunDetails describe a record's run. Source and Findings are long, so only
// the run's first record has them.
type RunDetails struct {
	Run
	Findings []Finding `json:"findings,omitempty"`
}

// A Retraction took a receipt out of the statistics.
type Retraction struct {
	Reason      string     `json:"reason"`
	RetractedBy string     `json:"retracted_by"`
	RetractedAt time.Time  `json:"retracted_at"`
	UndoneAt    *time.Time `json:"undone_at"`
}

// The observations that say where an imported receipt was read.
const (
	ObservedSourceFile = "source_file"
	ObservedSourceLine = "source_line"
	// ObservedReader is the version of the rules by which conditions were taken from the lines around it. The first release left none.
	ObservedReader = "source_reader"
)

// CurrentReader is today's value of ObservedReader.
const CurrentReader = "2"

// ImportedRunOf returns the run that an imported receipt opens. If the receipt
// has no date, the run is dated by its import.
func ImportedRunOf(first Receipt, now time.Time) Run {
	if first.MeasuredAt != nil {
		now = *first.MeasuredAt
	}
	now = now.UTC().Truncate(time.Microsecond)
	return Run{
		ID: first.Run, Kind: ImportedRun, Host: first.Conditions["host"], StartedAt: now, FinishedAt: &now,
		LabelKeys: []string{"model", "quant", "build"},
	}
}
