package orchestrator

import (
	"sync"
	"time"
)

// A clock learns how long launches take.
type clock struct {
	mutex sync.Mutex
	took  map[*Launch]time.Duration
	total time.Duration
}

func newClock() *clock { return &clock{took: map[*Launch]time.Duration{}} }

func (c *clock) record(launch *Launch, took time.Duration) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if before, ok := c.took[launch]; ok {
		took = (before + took) / 2
	}
	c.total += took - c.took[launch]
	c.took[launch] = took
}

// expected takes a launch that has not run yet to be like the others.
func (c *clock) expected(launches []*Launch) (sum time.Duration) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, launch := range launches {
		took, ok := c.took[launch]
		if !ok && launch.Skip == "" && launch.Fault == "" && len(c.took) > 0 {
			took = c.total / time.Duration(len(c.took))
		}
		sum += took
	}
	return sum
}
