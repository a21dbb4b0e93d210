package orchestrator

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// A deviceQueue orders the rounds of the launches that take turns on a device.
//
// A launch may leave heat or a cold cache to the next. So each is to follow each
// other equally often, and itself as well: a round begins with the one that ended the last.
type deviceQueue struct {
	launches, skipped []*Launch
	last              *Launch
	// followed counts how often the second has been put after the first.
	followed map[[2]*Launch]int
	// measured holds the launches made so far, in order.
	measured []stats.Turn[*Launch]
	warned   bool
}

func newDeviceQueue(launches []*Launch) *deviceQueue {
	q := &deviceQueue{followed: map[[2]*Launch]int{}}
	q.launches, q.skipped = lo.FilterReject(launches, func(l *Launch, _ int) bool { return l.Skip == "" })
	return q
}

// nextRound returns, of some random orders, the one whose neighbours have been neighbours least often.
func (q *deviceQueue) nextRound(random *rand.Rand) []*Launch {
	const orders = 30
	var best []*Launch
	least := math.MaxInt
	for try := 0; try < orders && least > 0 && len(q.launches) > 0; try++ {
		order := slices.Clone(q.launches)
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		if at := slices.Index(order, q.last); at >= 0 {
			order[0], order[at] = order[at], order[0]
		}
		repeats := lo.SumBy(successions(order), func(pair [2]*Launch) int { return q.followed[pair] })
		if repeats < least {
			best, least = order, repeats
		}
	}
	for _, pair := range successions(best) {
		q.followed[pair]++
	}
	// A skip is the same in every round, so it is recorded once.
	round := slices.Concat(q.skipped, best)
	q.skipped, q.last = nil, lo.LastOrEmpty(best)
	return round
}

// successions ends with the last launch following itself, as it will when the next round begins.
func successions(order []*Launch) [][2]*Launch {
	return lo.Map(order, func(l *Launch, i int) [2]*Launch { return [2]*Launch{l, order[min(i+1, len(order)-1)]} })
}

func (q *deviceQueue) record(launch *Launch, made []receipts.Receipt) {
	turn := stats.Turn[*Launch]{Of: launch, Level: math.NaN()}
	// Its first result has followed the other launch most closely.
	if len(made) > 0 && made[0].Status == receipts.OK && *made[0].Value > 0 {
		turn.Level = math.Log(*made[0].Value)
	}
	if launch.Skip == "" {
		q.measured = append(q.measured, turn)
	}
}

// warnOfCarryOver says once that a launch affects the next, and has all later receipts say so.
func (q *deviceQueue) warnOfCarryOver() (warning string) {
	if q.warned {
		return ""
	}
	culprit, effect, seen := stats.Aftermath(q.measured)
	if q.warned = seen && 100*math.Abs(effect) > receipts.DefaultMarginPct; !q.warned {
		return ""
	}
	warning = fmt.Sprintf("carry-over: a launch reads %+.0f%% after %s; the rounds' order evens that out, but a cell that runs alone follows itself", 100*math.Expm1(effect), culprit.Name())
	for _, launch := range q.launches {
		launch.Warnings = append(slices.Clip(launch.Warnings), warning)
	}
	return warning
}
