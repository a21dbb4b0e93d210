// Package abtest decides an A/B: which pair to measure next, in which order,
// and when enough is known. It starts nothing itself.
package abtest

import (
	"math/rand/v2"
	"slices"

	"github.com/benchd-dev/benchd/receipts"
)

// falseAlarmRate is shared equally by the rows of a report.
const falseAlarmRate = 0.05

// DefaultMaxRounds is enough to see about half the noise of one pair.
const DefaultMaxRounds = 40

// A Rule says when a row has been measured enough.
type Rule struct {
	MaxRounds int
	MarginPct float64
	// PrecisionPct, if not 0, replaces a verdict as the goal: the interval has
	// to reach no further than this on either side of its middle.
	PrecisionPct float64
	// Exhaustive keeps a verdict from ending a row.
	Exhaustive bool
}

// A Result is a receipt, and the row of its match that it belongs to. Row is ""
// for a failure that never learned its tests.
type Result struct {
	Row     string
	Receipt receipts.Receipt
	// Fixed is what the treatment gives no cause to differ between the sides.
	Fixed receipts.Conditions
}

// A Turn asks for both sides of a match, one straight after the other. A match
// is a launch of the base and its like of the candidate.
type Turn struct {
	Round, Match   int
	CandidateFirst bool
	// Open is how many matches are undecided.
	Open int
}

// Measure takes a turn. With an error it returns what it had measured.
type Measure func(Turn) (base, candidate []Result, err error)

// Run measures the matches in shuffled rounds until the rule is met. If measure
// returns an error, so does Run, along with the findings so far.
func Run(matches int, rule Rule, random *rand.Rand, measure Measure) ([]receipts.Finding, error) {
	t := trial{rule: rule, rows: make([][]*row, matches)}
	open := make([]int, matches)
	for match := range open {
		open[match] = match
	}
	for round := 1; round <= rule.MaxRounds && len(open) > 0; round++ {
		random.Shuffle(len(open), func(i, j int) { open[i], open[j] = open[j], open[i] })
		for _, match := range open {
			turn := Turn{Round: round, Match: match, CandidateFirst: random.IntN(2) == 0, Open: len(open)}
			base, candidate, err := measure(turn)
			if t.record(turn, base, candidate, err == nil); err != nil {
				return t.findings(), err
			}
		}
		alpha := t.alpha()
		open = slices.DeleteFunc(open, func(match int) bool {
			return !slices.ContainsFunc(t.rows[match], func(r *row) bool { return !r.settled(rule, alpha) })
		})
	}
	return t.findings(), nil
}

type trial struct {
	rule Rule
	// rows holds each match's rows.
	rows [][]*row
}

func (t *trial) record(turn Turn, base, candidate []Result, whole bool) {
	rows := t.rows[turn.Match]
	taken := map[*row]*[2]*Result{}
	for side, results := range [][]Result{spread(base, candidate), spread(candidate, base)} {
		for _, result := range results {
			at := slices.IndexFunc(rows, func(r *row) bool { return r.name == result.Row })
			if at < 0 {
				at, rows = len(rows), append(rows, &row{name: result.Row})
			}
			if taken[rows[at]] == nil {
				taken[rows[at]] = &[2]*Result{}
			}
			taken[rows[at]][side] = &result
		}
	}
	for r, pair := range taken {
		r.add(pair[0], pair[1], turn.CandidateFirst, whole)
	}
	// Once the tests are known, failures from before then have no row to belong to.
	if len(rows) > 1 {
		rows = slices.DeleteFunc(rows, func(r *row) bool { return r.name == "" })
	}
	t.rows[turn.Match] = rows
}

// spread makes a failure that never learned its tests one of each of its partner's.
func spread(own, partner []Result) []Result {
	if len(own) != 1 || own[0].Row != "" || len(partner) == 0 {
		return own
	}
	failures := make([]Result, len(partner))
	for i, like := range partner {
		failures[i] = own[0]
		failures[i].Row, failures[i].Receipt.Metric, failures[i].Receipt.Better = like.Row, like.Receipt.Metric, like.Receipt.Better
		failures[i].Receipt.Conditions = own[0].Receipt.Conditions.With()
		failures[i].Receipt.Conditions.Set("test", like.Receipt.Conditions["test"])
	}
	return failures
}

func (t *trial) alpha() float64 {
	count := 0
	for _, rows := range t.rows {
		count += len(rows)
	}
	return falseAlarmRate / float64(count)
}

func (t *trial) findings() []receipts.Finding {
	var findings []receipts.Finding
	alpha := t.alpha()
	for _, r := range slices.Concat(t.rows...) {
		findings = append(findings, r.finding(t.rule, alpha))
	}
	return findings
}
