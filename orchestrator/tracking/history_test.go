package tracking

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

var histories = flag.Int("histories", 3, "how many whole histories to simulate")

func crashed(test string) receipts.Receipt {
	return receipts.Receipt{Status: receipts.Failed, Reason: "SIGSEGV", Conditions: receipts.Conditions{"test": test}}
}

func (l *lab) decide(id int64, state receipts.AlertState) {
	l.t.Helper()
	if _, err := SetAlertState(l.t.Context(), l.db, id, state, "", "reviewer"); err != nil {
		l.t.Fatal(err)
	}
}

// on stores one night of a host, which is then still the same night.
func (l *lab) on(host, commit string, made ...receipts.Receipt) {
	l.t.Helper()
	l.changing = receipts.Conditions{"host": host, "commit": commit}
	l.nights(1, made...)
	l.next = l.next.Add(-24 * time.Hour)
}

func TestOnlyOneCauseMakesOneAlert(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for night := range 9 {
		value := lo.Ternary(night < 6, 100.0, 80)
		l.on("a", fmt.Sprint("upstream", night), measured("t", value))
		l.on("b", fmt.Sprint("upstream", night), measured("t", value))
		l.on("a", fmt.Sprint("fork", night), measured("u", value-10))
		l.next = l.next.Add(24 * time.Hour)
	}
	l.says(l.expect("slower open 2, slower open 1"), "u on a", "fork5..fork6")
}

func TestADecisionCoversOnlyWhatWasSeen(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.nights(8, measured("a", 100), measured("b", 100))
	l.nights(1, measured("a", 96), measured("b", 50))
	l.nights(2, measured("a", 96))
	l.decide(l.expect("slower open 1").ID, receipts.AlertDismissed)
	l.nights(2, measured("a", 96), measured("b", 50))
	l.decide(l.expect("slower dismissed 1, slower open 1").ID, receipts.AlertFixed)
	l.nights(2, measured("a", 96), measured("b", 50))
	l.expect("slower dismissed 1, slower fixed 1")
	l.nights(1, measured("a", 96), measured("b", 50))
	l.expect("slower dismissed 1, slower open 1")
}

func TestALossThatReturnsAfterTwoGoodNightsIsRaisedWithItsOwnCommits(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for night, value := range slices.Concat(slices.Repeat([]float64{100}, 10), []float64{85, 85, 85, 85, 100, 100, 85, 85, 85, 85, 85}) {
		l.changing["commit"] = fmt.Sprint("c", night)
		l.nights(1, measured("t", value))
		l.check()
	}
	l.says(l.expect("slower fixed 1, slower open 1"), "slower by 15.0%", "c15..c16")
}

func TestCrashesAndAbsencesThatLast(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ok := measured("a", 100)
	l.changing["runner"] = "command"
	for range 2 {
		l.nights(1, ok, ok, ok, measured("gone", 1), measured("weekly", 1))
		l.nights(6, ok, ok, ok, measured("gone", 1))
	}
	l.nights(1, ok, ok, ok, measured("gone", 1), measured("weekly", 1))
	l.nights(2, ok, crashed("a"), crashed("a"))
	l.expect("")
	l.nights(1, ok, crashed("a"), crashed("a"))
	l.says(l.expect("failed open 1, failed open 1"), "in 6 of 9 launches (SIGSEGV)")
	first, _ := Alert(t.Context(), l.db, 1)
	l.says(first, "gone on rig has stopped appearing")
	l.nights(1, ok, ok, ok, measured("gone", 1))
	l.expect("failed fixed 1, failed open 1")
	l.nights(1, ok, ok, ok, measured("gone", 1))
	l.expect("failed fixed 1, failed fixed 1")
}

func TestAGuessedDirectionIsCorrectedOrLeftToAPerson(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for night := range 9 {
		cost, score := measured("a", float64(1+night/6)), measured("b", float64(1+night/6))
		cost.Metric, score.Metric = "ms_per_token", "score"
		l.nights(1, cost, score)
	}
	l.says(l.expect("slower open 1, faster open 1"), "a higher score is taken to be better")
}

func TestRunsFromTheFutureNeitherCloseNorHideAnAlert(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.nights(8, measured("a", 100), measured("b", 100))
	l.nights(3, measured("a", 80), measured("b", 100))
	l.expect("slower open 1")
	today := l.next
	l.next = time.Now().AddDate(1, 0, 0)
	l.nights(3, measured("a", 100), measured("b", 100))
	l.says(l.expect("slower open 1, silent open 0"), "dated in the future")
	l.next = today
	l.nights(1, measured("a", 80), crashed("b"))
	l.check()
	if alerts, _ := Alerts(t.Context(), l.db, AlertFilter{Kinds: []receipts.AlertKind{receipts.AlertFailed}}); len(alerts) != 1 {
		t.Errorf("the failures are %+v", alerts)
	}
}

func TestASteepDeclineIsReportedWhole(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.changing["commit"] = "c0"
	l.nights(20, measured("a", 100))
	for night := range 12 {
		l.changing["commit"] = fmt.Sprint("c", night+1)
		l.nights(1, measured("a", 100-5*float64(min(night+1, 6))))
		l.check()
	}
	steps, _ := Steps(t.Context(), l.db, nil, 2)
	if alert := l.expect("slower open 1"); *alert.DeltaPct > -28 || len(steps) != 1 || *steps[0].DeltaPct > -28 {
		t.Errorf("the alert is %+v, and the steps are %+v", alert, steps)
	}
	l.says(l.expect("slower open 1"), "c0..c6")
}

// A trouble is a loss, or crashes, that a commit brought to one test of a repository.
type trouble struct {
	repository, test string
	from, until      int
	loss             float64
}

func (h trouble) holds(repository, test string, night int) bool {
	return h.repository == repository && h.test == test && h.from <= night && night < h.until
}

// Two repositories are measured each night, one of them on two hosts. Their commits
// bring steps, crashes and reverts, often on the same night, and people close alerts meanwhile.
func TestEveryLastingLossInAHistoryHasAnAlertWithItsOwnCommits(t *testing.T) {
	t.Parallel()
	const nights = 60
	hosts, tests := map[string]string{"a": "up", "b": "up", "c": "fork"}, []string{"x", "y", "z"}
	lasting := 0
	for seed := range uint64(*histories) {
		l, random := newLab(t), rand.New(rand.NewPCG(seed, 8))
		var troubles []trouble
		for _, repository := range []string{"up", "fork"} {
			for _, test := range tests {
				for from := 12 + 4*random.IntN(3); from < nights-8; from += 12 + 4*random.IntN(3) {
					h := trouble{repository, test, from, []int{from + 4, from + 10, nights, nights}[random.IntN(4)], []float64{0, 0.06, 0.15, 0.5}[random.IntN(4)]}
					// Crashes on top of crashes are no news.
					if h.loss > 0 || !slices.ContainsFunc(troubles, func(other trouble) bool {
						return other.loss == 0 && other.repository == repository && other.test == test
					}) {
						troubles = append(troubles, h)
					}
				}
			}
		}
		// seen holds, for each host, test and night, whether an alert on it ever needed somebody.
		seen := map[string]bool{}
		for night := range nights {
			for _, host := range []string{"a", "b", "c"} {
				var made []receipts.Receipt
				for _, test := range tests {
					level, crashes := 100*(1+0.007*random.NormFloat64()), false
					for _, h := range troubles {
						if h.holds(hosts[host], test, night) {
							level, crashes = level*(1-h.loss), crashes || h.loss == 0
						}
					}
					made = append(made, measured(test, level), lo.Ternary(crashes, crashed(test), measured(test, level)), lo.Ternary(crashes, crashed(test), measured(test, level)))
				}
				l.on(host, fmt.Sprint(hosts[host], night), made...)
			}
			l.next = l.next.Add(24 * time.Hour)
			l.check()
			alerts, err := Alerts(t.Context(), l.db, AlertFilter{States: []receipts.AlertState{receipts.AlertOpen}})
			if err != nil {
				t.Fatal(err)
			}
			for _, alert := range alerts {
				for _, step := range alert.Steps {
					host := step.Conditions["host"]
					seen[fmt.Sprint(alert.Kind, host, step.Conditions["test"], step.Conditions["commit"])] = true
					if named := lo.FromPtr(alert.Changed["commit"][1]); !strings.HasPrefix(named, hosts[host]) {
						t.Errorf("seed %d: an alert names %s for a step on %s", seed, named, host)
					}
				}
				if random.IntN(3) == 0 {
					l.decide(alert.ID, []receipts.AlertState{receipts.AlertDismissed, receipts.AlertAccepted}[random.IntN(2)])
				}
			}
		}
		for _, h := range troubles {
			kind := lo.Ternary(h.loss == 0, receipts.AlertFailed, receipts.AlertSlower)
			// A revert of another loss on the same night may outweigh it.
			if h.until < nights || slices.ContainsFunc(troubles, func(other trouble) bool { return other.holds(h.repository, h.test, h.from-1) && other.until == h.from }) {
				continue
			}
			for host, repository := range hosts {
				if repository != h.repository {
					continue
				}
				if lasting++; !seen[fmt.Sprint(kind, host, h.test, fmt.Sprint(repository, h.from))] {
					t.Errorf("seed %d: nobody was shown %+v on %s, among %v", seed, h, host, lo.Filter(troubles, func(o trouble, _ int) bool { return o.repository == h.repository && o.test == h.test }))
				}
			}
		}
	}
	t.Logf("%d lasting losses", lasting)
}

func TestALossAfterHalfARecoveryIsNotCoveredByTheFirst(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	level := func(nights int, value, gb float64) {
		r := measured("a", value)
		r.PeakMemGB = &gb
		l.nights(nights, r)
	}
	level(10, 100, 1)
	level(5, 80, 2)
	l.expect("slower open 1, memory open 1")
	l.decide(1, receipts.AlertAccepted)
	l.decide(2, receipts.AlertAccepted)
	level(5, 93, 1.3)
	l.expect("slower accepted 1, memory accepted 1, faster accepted 1")
	for range 2 {
		level(3, 80, 2)
		l.expect("slower accepted 1, memory accepted 1, faster accepted 1, slower open 1, memory open 1")
	}
}

func TestABriefRecoveryIsNoImprovement(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.nights(20, measured("a", 100))
	for _, value := range []float64{80, 80, 80, 80, 100, 100, 94, 94, 94, 94, 94} {
		l.nights(1, measured("a", value))
		l.check()
	}
	l.says(l.expect("slower fixed 1, slower open 1"), "slower by 6.0%")
}

func TestWhatOutlastsBeingMarkedAsFixedIsOpenedAgain(t *testing.T) {
	t.Parallel()
	a, b := measured("a", 100), measured("b", 100)
	for name, c := range map[string]struct {
		broken, after []receipts.Receipt
		kind, state   string
	}{
		"a part of a loss":    {[]receipts.Receipt{measured("a", 80), b}, []receipts.Receipt{measured("a", 92), b}, "slower", "open"},
		"within the margin":   {[]receipts.Receipt{measured("a", 80), b}, []receipts.Receipt{measured("a", 99), b}, "slower", "fixed"},
		"a missing test":      {[]receipts.Receipt{b}, []receipts.Receipt{b}, "failed", "open"},
		"a test that is back": {[]receipts.Receipt{b}, []receipts.Receipt{a, b}, "failed", "fixed"},
		"a nameless crash":    {[]receipts.Receipt{crashed("")}, []receipts.Receipt{crashed("")}, "failed", "open"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.changing["runner"] = "command"
			l.nights(10, a, b)
			l.nights(4, c.broken...)
			l.check()
			l.decide(1, receipts.AlertFixed)
			for night, want := range []string{"fixed", "fixed", c.state} {
				l.nights(1, c.after...)
				l.check()
				if alert, err := Alert(t.Context(), l.db, 1); err != nil || string(alert.Kind) != c.kind || string(alert.State) != want {
					t.Errorf("%d nights later it is %s %s, want %s (%v)", night+1, alert.Kind, alert.State, want, err)
				}
			}
		})
	}
}

func TestATestThatGoesMissingTwiceIsRaisedTwice(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.changing["runner"] = "command"
	for _, earlier := range []string{"", "failed fixed 1, "} {
		l.nights(5, measured("a", 100), measured("b", 100))
		l.check()
		l.nights(3, measured("a", 100))
		l.expect(earlier + "failed open 1")
	}
}

func TestACellThatCrashesEveryOtherNightKeepsOneAlertOpen(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.nights(10, measured("a", 100))
	for night := range 10 {
		l.nights(1, measured("a", float64(night%2*100)))
		l.check()
	}
	l.says(l.expect("failed fixed 1, failed open 1"), "it measured 0")
	l.nights(6, measured("a", 100))
	l.expect("failed fixed 1, failed fixed 1")
}
