package orchestrator

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

const limitMoved = "the GPU's power limit moved during the run, as a laptop's does with the load; see min_power_limit_w and max_power_limit_w"

// mostLimitDrift is the share by which a laptop's Dynamic Boost may move the limit.
const mostLimitDrift = 0.25

// holdPowerLimit gives a launch the limit that its GPUs had when the run began,
// so that a limit that drifts is noise and no second difference. A larger move
// was somebody's doing, and stands.
func (s *Session) holdPowerLimit(launch *Launch, conditions receipts.Conditions) (warnings []string) {
	now := conditions["power_limit_w"]
	if now == "" {
		return nil
	}
	resumed, _ := s.journal.firstResult(launch)
	first := cmp.Or(resumed.Conditions["power_limit_w"], now)
	held, _ := s.powerLimits.LoadOrStore(launch.Target.ID(), first)
	if held == now || math.Abs(meanWatts(now)/meanWatts(held.(string))-1) > mostLimitDrift {
		return nil
	}
	conditions["power_limit_w"] = held.(string)
	return []string{limitMoved}
}

// meanWatts reads a condition that may join the limits of several GPUs with +.
func meanWatts(limits string) (mean float64) {
	parts := strings.Split(limits, "+")
	for _, part := range parts {
		watts, _ := strconv.ParseFloat(part, 64) // benchd wrote it
		mean += watts / float64(len(parts))
	}
	return mean
}
