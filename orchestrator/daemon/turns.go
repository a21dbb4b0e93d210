package daemon

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices"
)

// turns orders a daemon's runs on their devices: those that a person waits for
// first, and otherwise the oldest. The devices' locks keep launches apart
// whatever happens here; this keeps whole runs from slowing each other down.
type turns struct {
	mutex   sync.Mutex
	tickets []*ticket
}

type ticket struct {
	targets   []devices.Target
	wholeHost bool
	scheduled bool
	submitted time.Time

	holding bool
	granted chan struct{}
}

func (t *ticket) conflicts(other *ticket) bool {
	return t.wholeHost || other.wholeHost ||
		slices.ContainsFunc(t.targets, func(target devices.Target) bool { return slices.ContainsFunc(other.targets, target.Overlaps) })
}

// wait returns when it is the ticket's turn, or ctx has ended. A ticket that
// has the turn gives way to any that ranks before it.
func (ts *turns) wait(ctx context.Context, t *ticket, waiting func()) {
	granted := make(chan struct{})
	ts.mutex.Lock()
	if t.holding, t.granted = false, granted; !slices.Contains(ts.tickets, t) {
		ts.tickets = append(ts.tickets, t)
	}
	ts.grant()
	hasTurn := t.holding
	ts.mutex.Unlock()
	if !hasTurn {
		waiting()
	}
	select {
	case <-granted:
	case <-ctx.Done():
	}
}

func (ts *turns) leave(t *ticket) {
	ts.mutex.Lock()
	defer ts.mutex.Unlock()
	ts.tickets = slices.DeleteFunc(ts.tickets, func(other *ticket) bool { return other == t })
	ts.grant()
}

func (ts *turns) grant() {
	rank := func(t *ticket) int {
		if t.scheduled {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(ts.tickets, func(a, b *ticket) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), a.submitted.Compare(b.submitted)) })
	for i, t := range ts.tickets {
		if !t.holding && !slices.ContainsFunc(ts.tickets[:i], t.conflicts) &&
			!slices.ContainsFunc(ts.tickets[i+1:], func(later *ticket) bool { return later.holding && t.conflicts(later) }) {
			t.holding = true
			close(t.granted)
		}
	}
}
