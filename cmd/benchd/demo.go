package main

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

//go:embed demo.yaml
var demoSweep []byte

const demoBudget = 30 * time.Second

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Do the whole job with no GPU, model or database at hand",
		Args:  takes(0, 0),
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.demo(cmd.Context()) },
	}
}

func (a *app) demo(ctx context.Context) error {
	if a.format == report.JSON || a.format == report.CSV {
		return usageErrorf("demo prints several reports, as a table or md; afterwards, ls and delta give them as %s", a.format)
	}
	if _, ok := userdirs.LlamaTool("llama-bench"); !ok {
		return errors.New("the demo needs llama-bench" + getLlama)
	}
	s, err := writeDemoSweep()
	if err != nil {
		return err
	}

	a.console.say("1/3  A sweep of quantization × flash attention, with real llama-bench on a small model")
	outcome, err := a.run(ctx, s, orchestrator.Options{Command: []string{"benchd", "run", s.File}})
	if err != nil {
		return err
	}

	a.step("2/3  A verdict from those receipts: benchd delta quant=Q8_0 quant=Q4_K_M")
	query := store.DeltaQuery{
		Base: receipts.Selector{receipts.Is("quant", "Q8_0")}, Candidate: receipts.Selector{receipts.Is("quant", "Q4_K_M")},
		Where: receipts.Selector{receipts.Is("run", outcome.Run.ID)},
	}
	if _, err := a.delta(ctx, query, report.Question{Base: query.Base.String(), Candidate: query.Candidate.String()}); err != nil {
		return err
	}

	abOptions := orchestrator.ABOptions{
		Base: receipts.Selector{receipts.Is("flash_attn", "off")}, Candidate: receipts.Selector{receipts.Is("flash_attn", "on")},
		Rule: abtest.Rule{MaxRounds: abtest.DefaultMaxRounds, MarginPct: receipts.DefaultMarginPct}, Budget: demoBudget,
	}
	command := []string{"benchd", "ab", s.File, abOptions.Base.String(), abOptions.Candidate.String()}
	for _, set := range [][2]string{{"quant", "Q8_0"}, {"tests", "pp32"}} {
		command = append(command, "--set", set[0]+"="+set[1])
		if err := s.Set(set[0], set[1:], ""); err != nil {
			return err
		}
	}
	a.step("3/3  An A/B that measures until it knows: is flash attention really faster?")
	if _, err := a.ab(ctx, s, abOptions, false, orchestrator.Options{Command: command}); err != nil {
		return err
	}
	a.step("")
	return a.print(nextSteps(s.File, outcome.Receipts[0]))
}

func (a *app) step(title string) {
	a.console.say("")
	if title != "" {
		a.console.say(title)
	}
}

func writeDemoSweep() (*sweep.Sweep, error) {
	home, err := userdirs.Home()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(home, "demo.yaml")
	if err := errors.Join(os.MkdirAll(home, 0o700), os.WriteFile(path, demoSweep, 0o600)); err != nil {
		return nil, err
	}
	return sweep.Load(path)
}

func nextSteps(file string, example receipts.Receipt) report.Report {
	// The commands have to work as they stand, and benchd may not be on PATH.
	self := os.Args[0]
	if _, err := exec.LookPath(self); err != nil {
		self = "benchd"
	}
	var lines []string
	for _, args := range [][]string{
		{"ls", "quant=Q4_K_M", "--limit", "5"},
		{"show", example.ID},
		{"delta", "flash_attn=off", "flash_attn=on"},
		{"sql", "select quant, test, round(avg(value)) from receipts group by 1, 2 order by 2, 3"},
		{"ab", file, "quant=Q8_0", "quant=Q4_0", "-o", "md"},
		{"db", "stop"},
	} {
		lines = append(lines, report.Shell(append([]string{self}, args...)...))
	}
	return report.Report{Listings: []report.Listing{
		{Title: "Try next:", Text: strings.Join(lines, "\n")},
		{Title: "To see it in a browser, start the server:", Text: report.Shell(self, "serve")},
		{Title: "Then open:", Text: "http://" + defaultListen + "/runs/" + example.Run},
	}}
}
