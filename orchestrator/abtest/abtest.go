// Package abtest decides an A/B: which launch to make next,
// and when enough is known. It starts nothing itself.
package abtest

import (
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// falseAlarmRate is shared equally by the rows of a report.
const falseAlarmRate = 0.05

// DefaultMaxRounds is enough to see about half the noise of one pair.
const DefaultMaxRounds = 40

// A Rule says when a row has been measured enough.
type Rule struct {
	// MinRounds keeps a row going so that rare stalls and crashes can show.
	MinRounds, MaxRounds int
	MarginPct            float64
	// PrecisionPct, if not 0, replaces a verdict as the goal: the interval has
	// to reach no further than this on either side of its middle.
	PrecisionPct float64
	// Exhaustive keeps a verdict from ending a row.
	Exhaustive bool
	// UntilProven also ends a row once a loss past the margin is ruled out.
	UntilProven bool
	// Paired, if not nil, says which matches have both sides measured together in each round.
	Paired []bool
}

// A Result is a receipt, and the row of its match that it belongs to. Row is ""
// for a failure that never learned its tests.
type Result struct {
	Row     string
	Receipt receipts.Receipt
	// Fixed is what the treatment gives no cause to differ between the sides.
	Fixed receipts.Conditions
}

// A Turn asks for one round of a match, which is a launch of the base and its
// like of the candidate.
type Turn struct {
	Round, Match int
	// Candidate says which side each launch is, in order. A coin is tossed for each, until both have come up.
	Candidate []bool
	// Paired is set if the turn is one launch of each side, and only their difference counts.
	Paired bool
	// Open is how many matches are undecided.
	Open int
	// Undecided holds a receipt of each of the match's rows that is, unless all are. The turn may leave out the others.
	Undecided []receipts.Receipt
}

// LaunchesPerRound is the mean length of a Turn.
const LaunchesPerRound = 3

// Measure takes a turn, and returns the results of each launch. With an error it returns what it had measured.
type Measure func(Turn) ([][]Result, error)

func toss(random *rand.Rand) (candidate []bool) {
	for len(candidate) < 2 || candidate[len(candidate)-1] == candidate[0] {
		candidate = append(candidate, random.IntN(2) == 0)
	}
	return candidate
}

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
			turn := Turn{Round: round, Match: match, Candidate: toss(random), Open: len(open), Undecided: t.undecided(match)}
			if rule.Paired != nil && rule.Paired[match] {
				turn.Candidate, turn.Paired = []bool{false, true}, true
			}
			launches, err := measure(turn)
			if t.record(turn, launches, err == nil); err != nil {
				return t.findings(), err
			}
		}
		alpha := t.alpha()
		open = slices.DeleteFunc(open, func(match int) bool {
			for _, r := range t.rows[match] {
				r.decided = r.settled(rule, alpha)
			}
			return lo.EveryBy(t.rows[match], func(r *row) bool { return r.decided })
		})
	}
	return t.findings(), nil
}

type trial struct {
	rule Rule
	// rows holds each match's rows.
	rows [][]*row
	// latest is the match that was measured last.
	latest int
}

func (t *trial) undecided(match int) []receipts.Receipt {
	like := lo.FilterMap(t.rows[match], func(r *row, _ int) (receipts.Receipt, bool) { return r.like, !r.decided })
	if len(like) == len(t.rows[match]) {
		return nil
	}
	return like
}

// record takes a turn's results. whole is false if the turn was cut short.
func (t *trial) record(turn Turn, launches [][]Result, whole bool) {
	rows := t.rows[turn.Match]
	byName := make(map[string]*row, len(rows))
	for _, r := range rows {
		byName[r.name] = r
	}
	taken := map[*row][]*Result{}
	for i, results := range launches {
		for _, result := range spread(results, launches, rows) {
			r := byName[result.Row]
			if r == nil {
				r = &row{name: result.Row, like: result.Receipt}
				byName[r.name], rows = r, append(rows, r)
			}
			if taken[r] == nil {
				taken[r] = make([]*Result, len(launches))
			}
			taken[r][i] = &result
		}
	}
	for _, r := range rows {
		// A row that no launch of the turn printed is missing from each.
		results := slices.Concat(taken[r], make([]*Result, len(launches)-len(taken[r])))
		if taken[r] != nil || !r.decided {
			r.add(turn, results, whole, turn.Match != t.latest)
		}
	}
	// Once the tests are known, failures from before then have no row to belong to.
	if len(rows) > 1 {
		rows = slices.DeleteFunc(rows, func(r *row) bool { return r.name == "" })
	}
	t.rows[turn.Match], t.latest = rows, turn.Match
}

// spread makes a failure that never learned its tests one of each test that its match is known to have.
func spread(own []Result, turn [][]Result, rows []*row) []Result {
	if len(own) != 1 || own[0].Row != "" {
		return own
	}
	known := slices.Concat(turn...)
	for _, r := range rows {
		known = append(known, Result{Row: r.name, Receipt: r.like})
	}
	var failures []Result
	seen := map[string]bool{"": true}
	for _, like := range known {
		if seen[like.Row] {
			continue
		}
		failure := own[0]
		failure.Row, failure.Receipt.Metric, failure.Receipt.Better = like.Row, like.Receipt.Metric, like.Receipt.Better
		failure.Receipt.Conditions = own[0].Receipt.Conditions.With()
		failure.Receipt.Conditions.Set("test", like.Receipt.Conditions["test"])
		seen[like.Row], failures = true, append(failures, failure)
	}
	if len(failures) == 0 {
		return own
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

// RulesOutLoss reports whether a row shows that the candidate loses no more than the margin.
func RulesOutLoss(c receipts.Comparison) bool {
	switch {
	case c.Verdict == receipts.Same:
		return true
	// Where nobody has said which way is better, a gain may be a loss.
	case (&receipts.Receipt{Metric: c.Metric, Better: c.Better, Warnings: c.Warnings}).KnownDirection() == "":
		return false
	case c.Verdict == receipts.Faster:
		return true
	case c.Verdict != receipts.Inconclusive, c.CILowPct == nil, c.CIHighPct == nil:
		return false
	case c.Better == receipts.Lower:
		return *c.CIHighPct <= c.MarginPct
	}
	return *c.CILowPct >= -c.MarginPct
}
