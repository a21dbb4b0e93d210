package orchestrator

import (
	"sync"
	"time"
)

// timeEstimates learns how long launches take.
type timeEstimates struct {
	mutex sync.Mutex
	took  map[string]time.Duration
	total time.Duration
}

func newTimeEstimates() *timeEstimates { return &timeEstimates{took: map[string]time.Duration{}} }

func (t *timeEstimates) record(launch *Launch, took time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if before, ok := t.took[launch.key]; ok {
		took = (before + took) / 2
	}
	t.total += took - t.took[launch.key]
	t.took[launch.key] = took
}

// expected takes a launch that has not run yet to be like the others.
func (t *timeEstimates) expected(launches []*Launch) (sum time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, launch := range launches {
		took, ok := t.took[launch.key]
		if !ok && launch.Skip == "" && launch.Fault == "" && len(t.took) > 0 {
			took = t.total / time.Duration(len(t.took))
		}
		sum += took
	}
	return sum
}
