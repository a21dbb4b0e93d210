package main

import (
	"errors"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/models/fit"
)

func (a *app) tuneCommand() *cobra.Command {
	const fewestLaunches = 10
	tune := orchestrator.TuneOptions{MarginPct: receipts.DefaultMarginPct}
	source := sourceFlags{tools: []string{"llama-server"}}
	var note string
	cmd := &cobra.Command{
		Use:   "tune [SWEEP]",
		Short: "Find the fastest settings, confirm them, and print the command line",
		Long: `Finds the fastest settings in few launches, measures them again against the
defaults, and prints the command line.

With -m alone it searches threads, batches, flash attention and what goes on the
GPUs; --set fixes a key, or gives it other values. With a sweep it searches the
matrix, and each key's first value is its default.`,
		Example: `  benchd tune -m model.gguf --for pp4096+tg256 --ctx 16384 --budget 10m
  benchd tune -m model.gguf --set type_k,type_v=f16,q8_0
  benchd tune server.yaml --metric ttft_p50_ms`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, badContext := fit.Settings{Context: tune.Context}.Check()
			switch {
			case tune.Launches < fewestLaunches || tune.Launches > sweep.MostRounds:
				return usageErrorf("--launches has to be from %d to %d", fewestLaunches, sweep.MostRounds)
			case tune.Budget < 0:
				return usageErrorf("--budget cannot be negative")
			case badContext != nil:
				return usageErrorf("--ctx: %s", badContext)
			case source.print:
				return usageErrorf("tune chooses its matrix when it runs, so it has no sweep to print")
			}
			s, err := a.sweepOf(cmd, lo.FirstOrEmpty(args), source)
			if err != nil {
				return err
			}
			if s.Runner.Tuner == nil {
				if tune.Context = 0; cmd.Flags().Changed("ctx") {
					return usageErrorf("--ctx is for the llama-bench runner, and this is %s; set its context in the matrix", s.Runner.Name)
				}
			}
			executor, err := a.measuringExecutor(cmd.Context())
			if err != nil {
				return err
			}
			outcome, err := executor.Tune(cmd.Context(), s, tune, orchestrator.Options{Note: note, Command: typedCommand()})
			if _, isUsage := errors.AsType[*sweep.Error](err); outcome.Run.ID == "" || isUsage {
				return err
			}
			a.deliverRest(cmd.Context())
			if err == nil && outcome.Tuning.Settings == nil {
				err = errors.New("there are no settings to recommend")
			}
			return errors.Join(err, a.print(outcome.Tuning.Report()))
		},
	}
	source.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("print-sweep").Hidden = true
	flags.StringSliceVar(&tune.Tests, "for", nil, "the `test` to be fastest in; several count by their geometric mean (default: the sweep's, else pp512+tg128)")
	flags.StringVar(&tune.Metric, "metric", "", "the metric to be best in (default: the first)")
	flags.IntVar(&tune.Context, "ctx", 4096, "the `tokens` of context that the settings have to hold")
	flags.DurationVar(&tune.Budget, "budget", 0, "the most time to spend measuring, as in 10m")
	flags.IntVar(&tune.Launches, "launches", 200, "the most launches to make")
	flags.Var((*percentage)(&tune.MarginPct), "margin", "the largest change that counts as none")
	flags.StringVar(&note, "note", "", "a remark to store with the receipts")
	return cmd
}
