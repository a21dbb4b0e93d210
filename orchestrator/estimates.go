package orchestrator

import (
	"sync"
	"time"
)

// timeEstimates learns how long launches take.
type timeEstimates struct {
	mutex sync.Mutex
	took  map[*Launch]time.Duration
	total time.Duration
}

func newTimeEstimates() *timeEstimates { return &timeEstimates{took: map[*Launch]time.Duration{}} }

func (t *timeEstimates) record(launch *Launch, took time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if before, ok := t.took[launch]; ok {
		took = (before + took) / 2
	}
	t.total += took - t.took[launch]
	t.took[launch] = took
}

// expected takes a launch that has not run yet to be like the others.
func (t *timeEstimates) expected(launches []*Launch) (sum time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, launch := range launches {
		took, ok := t.took[launch]
		if !ok && launch.Skip == "" && launch.Fault == "" && len(t.took) > 0 {
			took = t.total / time.Duration(len(t.took))
		}
		sum += took
	}
	return sum
}
