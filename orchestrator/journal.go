package orchestrator

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// The observations that benchd writes for itself. Stored runs hold these names.
const (
	observedLaunch   = "launch"
	observedRetried  = "retried"
	observedBlind    = "tests_unknown"
	observedWall     = "wall_seconds"
	observedPrinted  = "printed"
	observedRef      = "ref"
	observedCommit   = "full_commit"
	observedFree     = "free_bytes"
	observedIdentity = "scoring"
	observedRepeat   = "launch_repeat"
)

// marks are those of them that are read back.
type marks struct {
	Launch  string `json:"launch"`
	Retried bool   `json:"retried"`
	// Blind is set on a failure that came before its program had named its tests.
	Blind bool `json:"tests_unknown"`
	// WallSeconds is nil if no process was started.
	WallSeconds *float64 `json:"wall_seconds"`
	Ref         string   `json:"ref"`
	Commit      string   `json:"full_commit"`
	// Free holds, by target, the free bytes of each GPU by which the run was planned.
	Free     map[string][]int64 `json:"free_bytes"`
	Identity string             `json:"scoring"`
	Repeat   int                `json:"launch_repeat"`
}

func marksOf(r receipts.Receipt) (m marks) {
	encoded, _ := json.Marshal(r.Observations) // they were sealed, or came from JSON
	_ = json.Unmarshal(encoded, &m)            // a program's own observation of such a name is passed over
	return m
}

// A slot is one process of a launch. An A/B may repeat a launch within a round, and counts its repeats from 0.
type slot struct{ round, repeat int }

func slotOf(r receipts.Receipt) slot {
	if r.Observations[observedRepeat] == nil {
		return slot{round: lo.FromPtr(r.Round)}
	}
	return slot{lo.FromPtr(r.Round), marksOf(r).Repeat}
}

// A journal holds a run's receipts. A run is resumed from these alone. It is safe for concurrent use.
type journal struct {
	// These are what the earlier attempts at the run left. launched is set if any started a process.
	commits  map[string]string
	free     map[string][]int64
	spent    time.Duration
	launched bool

	mutex sync.Mutex
	// final holds the receipts by the key of their launch, but for tries that were made again.
	final map[string][]receipts.Receipt
}

func newJournal(stored []receipts.Receipt) *journal {
	j := &journal{commits: map[string]string{}, free: map[string][]int64{}, final: map[string][]receipts.Receipt{}}
	counted := map[time.Time]bool{}
	for _, r := range stored {
		m := j.add(r)
		j.commits[m.Ref] = m.Commit
		maps.Copy(j.free, m.Free)
		// A launch counts once, however many receipts it left.
		if m.WallSeconds != nil && !counted[*r.MeasuredAt] {
			j.spent += time.Duration(*m.WallSeconds * float64(time.Second))
			j.launched, counted[*r.MeasuredAt] = true, true
		}
	}
	return j
}

func (j *journal) add(r receipts.Receipt) marks {
	m := marksOf(r)
	r.Stdout, r.Stderr = "", ""
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if !m.Retried {
		j.final[m.Launch] = append(j.final[m.Launch], r)
	}
	return m
}

// of returns all of a launch's receipts.
func (j *journal) of(launch *Launch) []receipts.Receipt {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return slices.Clone(j.final[launch.key])
}

func (j *journal) at(launch *Launch, at slot) []receipts.Receipt {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return lo.Filter(j.final[launch.key], func(r receipts.Receipt, _ int) bool { return lo.FromPtr(r.Round) == at.round && slotOf(r) == at })
}

// firstResult returns the first of a launch's receipts that has a value.
func (j *journal) firstResult(launch *Launch) (first receipts.Receipt, ok bool) {
	for _, r := range j.of(launch) {
		if r.Value != nil {
			return r, true
		}
	}
	return first, false
}

// isDone reports whether a slot holds a receipt for each of the launch's rows.
func (j *journal) isDone(launch *Launch, at slot) bool {
	return len(j.at(launch, at)) >= max(1, len(launch.Rows))
}
