package orchestrator_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// toy is a whole runner. Its program prints a number for each test, but none for the test "mute".
type toy struct{}

func init() {
	runners.Register(runners.Kind{Name: "toy", Program: "echo", New: func() runners.Runner { return toy{} }})
}

func (toy) Setting(_, value string) (string, error) { return value, nil }
func (toy) Test(name string) (string, error)        { return name, nil }
func (toy) Check(runners.Cell) *runners.Fault       { return nil }

func (toy) Plan(_ context.Context, cell runners.Cell) []runners.Launch {
	launch := runners.Launch{Argv: []string{cell.Program, cell.Settings["size"]}, Conditions: cell.Settings}
	for _, test := range cell.Tests {
		launch.Rows = append(launch.Rows, runners.TestRow(test))
	}
	launch.Read = func(outcome process.Outcome) (results []runners.Result, _ []runners.Launch) {
		value, _ := strconv.ParseFloat(strings.TrimSpace(outcome.Stdout), 64)
		for _, row := range launch.Rows {
			if row.Conditions["test"] != "mute" {
				results = append(results, runners.Result{Receipt: receipts.Receipt{Value: &value, Conditions: row.Conditions}})
			}
		}
		return results, nil
	}
	return []runners.Launch{launch}
}

type silent struct{}

func (silent) Save(context.Context, receipts.Batch) error { return nil }
func (silent) Notice(string)                              {}
func (silent) Working(string)                             {}
func (silent) Launching(orchestrator.Progress)            {}
func (silent) Measured([]receipts.Receipt)                {}

func TestANewRunnerNeedsOnlyToBeRegistered(t *testing.T) {
	t.Setenv("BENCHD_LOCK_DIR", t.TempDir())
	executor := &orchestrator.Executor{Home: t.TempDir(), Host: orchestrator.Discover(""), Store: silent{}, Observer: silent{}}
	s, err := sweep.Parse("toy.yaml", []byte("{runner: toy, devices: cpu, rounds: 1, tests: [loud, mute], matrix: {size: [4, 8]}}"))
	if err != nil {
		t.Fatal(err)
	}
	outcome, err := executor.Run(t.Context(), s, orchestrator.Options{})
	var got []string
	for _, r := range outcome.Receipts {
		got = append(got, fmt.Sprint(r.Label, " ", r.Conditions["test"], " ", r.Status))
	}
	if want := "4 loud ok,4 mute failed,8 loud ok,8 mute failed"; err != nil || strings.Join(got, ",") != want {
		t.Errorf("the run gives %q, %v", got, err)
	}
	sides := orchestrator.ABOptions{Base: receipts.Selector{receipts.Is("size", "4")}, Candidate: receipts.Selector{receipts.Is("size", "8")}, Rule: abtest.Rule{MaxRounds: 40}}
	if ab, err := executor.AB(t.Context(), s, sides, orchestrator.Options{}); err != nil || ab.Comparisons[0].Verdict != receipts.Faster {
		t.Errorf("the A/B gives %+v, %v", ab.Comparisons, err)
	}
}
