package receipts

import (
	"crypto/rand"
	"time"
)

// A RunKind says how a run's receipts came about, which decides what they may
// be used for.
type RunKind string

const (
	// SweepRun has a fixed number of shuffled rounds.
	SweepRun RunKind = "run"
	// ABRun stopped when it knew enough. Only its own verdicts allow for that,
	// and it enters no series.
	ABRun RunKind = "ab"
	// ImportedRun was measured elsewhere, so its rounds are never paired.
	ImportedRun RunKind = "import"
)

// A Run is one execution of a sweep. A text that it lacks is empty.
type Run struct {
	ID    string  `json:"id"`
	Kind  RunKind `json:"kind"`
	Sweep string  `json:"sweep"`
	// File is the sweep file, if there was one, and Source its text at the time.
	File   string `json:"file"`
	Source string `json:"source"`
	// Command is the benchd command that repeats the run.
	Command   []string  `json:"command"`
	Host      string    `json:"host"`
	Note      string    `json:"note"`
	StartedAt time.Time `json:"started_at"`
	// Rounds is how many were planned, or for an ABRun allowed. It is nil for an ImportedRun.
	Rounds *int `json:"rounds"`
	// LabelKeys are the conditions that may differ when labels are compared.
	LabelKeys []string `json:"label_keys"`
	// FinishedAt is nil while the run goes on, and if benchd was killed.
	FinishedAt  *time.Time `json:"finished_at"`
	Interrupted bool       `json:"interrupted"`
}

// NewRunID returns an ID that needs no database, so that runs from different
// hosts and databases can be brought together.
func NewRunID(start time.Time) string {
	var random [5]byte
	_, _ = rand.Read(random[:]) // never fails
	return start.UTC().Format("20060102-") + idEncoding.EncodeToString(random[:])
}
