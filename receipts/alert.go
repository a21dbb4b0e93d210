package receipts

import "time"

// An AlertKind says what an alert is about.
type AlertKind string

// The kinds. An improvement is listed, but is accepted from the start and wakes no one.
const (
	AlertSlower AlertKind = "slower"
	AlertMemory AlertKind = "memory"
	AlertFailed AlertKind = "failed"
	AlertSilent AlertKind = "silent"
	AlertFaster AlertKind = "faster"
)

// AlertKinds lists every kind.
func AlertKinds() []AlertKind {
	return []AlertKind{AlertSlower, AlertMemory, AlertFailed, AlertSilent, AlertFaster}
}

// An AlertState is where an alert stands.
type AlertState string

// The states.
const (
	// AlertOpen: raised, and neither confirmed nor dealt with.
	AlertOpen AlertState = "open"
	// AlertConfirmed: an A/B or a person has found it to be real.
	AlertConfirmed AlertState = "confirmed"
	// AlertDismissed: a false alarm.
	AlertDismissed AlertState = "dismissed"
	// AlertAccepted: real, and the new level is to stay.
	AlertAccepted AlertState = "accepted"
	// AlertFixed: the old level is back.
	AlertFixed AlertState = "fixed"
)

// AlertStates lists every state.
func AlertStates() []AlertState {
	return []AlertState{AlertOpen, AlertConfirmed, AlertDismissed, AlertAccepted, AlertFixed}
}

// Active reports whether an alert in this state still needs somebody.
func (s AlertState) Active() bool { return s == AlertOpen || s == AlertConfirmed }

// A Blame is what the evidence points to.
type Blame string

// What can be blamed.
const (
	BlameBuild   Blame = "build"
	BlameMachine Blame = "machine"
	BlameModel   Blame = "model"
)

// An Alert is a row of the view alerts. A nil pointer is not known, or does not apply.
type Alert struct {
	ID    int64      `json:"id"`
	Kind  AlertKind  `json:"kind"`
	State AlertState `json:"state"`
	// Summary is the verdict in a sentence.
	Summary string  `json:"summary"`
	Sweep   *string `json:"sweep"`
	Host    *string `json:"host"`
	// At is when it began: the first run at the new level, or the last sign of life.
	At        time.Time `json:"at"`
	RaisedAt  time.Time `json:"raised_at"`
	UpdatedAt time.Time `json:"updated_at"`
	// DeltaPct is that of the first of Steps.
	DeltaPct *float64 `json:"delta_pct"`
	Blame    *Blame   `json:"blame"`
	// Commit is the one that a bisection found.
	Commit *string `json:"commit"`
	// Changed is what changed at the step; if the machine is to blame, on the machine.
	Changed Changes `json:"changed"`
	// Conditions are those that all its series share.
	Conditions Conditions `json:"conditions"`
	// Steps has one for each series, the largest first. A silent alert has none.
	Steps []Step `json:"steps"`
	// Confirmation is the run of the A/B, and Evidence its rows once it has ended.
	Confirmation *string      `json:"confirmation"`
	Evidence     []Comparison `json:"evidence"`
	Bisection    *Bisection   `json:"bisection"`
	// Command measures or shows the change again.
	Command []string `json:"command"`
	// Note is the latest in History.
	Note       *string      `json:"note"`
	History    []AlertEvent `json:"history"`
	NotifiedAt *time.Time   `json:"notified_at"`
}

// An AlertEvent is one setting of an alert's state.
type AlertEvent struct {
	At    time.Time  `json:"at"`
	State AlertState `json:"state"`
	// By is an account's name, or benchd.
	By   string  `json:"by"`
	Note *string `json:"note"`
}

// A Bisection is the outcome of a search for the commit that made a sweep slower.
type Bisection struct {
	ID string `json:"id"`
	// Failed is set if the search was for a crash or a wrong output.
	Failed bool `json:"failed,omitempty"`
	// Good is the last commit known to be fast, and Bad the first known to be slow.
	Good string `json:"good"`
	Bad  string `json:"bad"`
	// Commit is set if one commit was found, and is slower than its parent.
	Commit *string `json:"commit"`
	// Candidates are the commits that may be the cause, oldest first.
	Candidates []Commit `json:"candidates"`
	// Reason says why there is no one commit.
	Reason *string `json:"reason"`
	Probes []Probe `json:"probes"`
}

// A Commit is a commit's hash and the first line of its message.
type Commit struct {
	Hash    string `json:"hash"`
	Subject string `json:"subject"`
}

// A Probe is one A/B of a bisection.
type Probe struct {
	Run       string `json:"run"`
	Base      string `json:"base"`
	Candidate string `json:"candidate"`
	// Outcome is good, bad, skipped (it does not build or run) or undecided.
	Outcome string `json:"outcome"`
	// Row is the one that the search follows.
	Row *Comparison `json:"row"`
}
