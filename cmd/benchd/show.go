package main

import (
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts/report"
)

func (a *app) showCommand() *cobra.Command {
	var raw bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show one receipt in full; the start of its ID is enough",
		Long: `Shows a receipt with its conditions, command line, output and observations.
A size in _gb is in 2^30 bytes. Among the observations are:

  any launch  wall_seconds, cpu_seconds, other_cores, steal_pct
  on a GPU    graph_splits, gpu_address
  with NVML   max_temperature_c, min_clock_mhz, mean_clock_mhz, min_power_limit_w,
              max_power_limit_w, energy_j, tokens_per_joule, throttled,
              neighbours, xids
  memory      estimated_gb, which is estimated_weights_gb, estimated_context_gb and
              estimated_compute_gb; estimated_host_gb; reported_gb and the like,
              from llama.cpp's log; layers_fitted
  loss        the standard errors kl_error and perplexity_error; kl_median, kl_p99,
              kl_max, same_top_pct, reference_perplexity, tries, program_hash.
              Its conditions include text_hash and reference_hash
  attention   rows_checked against float64; the ceilings copy_gb_per_sec and
              mma_tflops; accumulation, the format of the sums; fp8_native
  an import   source_file, source_line`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			db, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			receipt, err := db.Get(cmd.Context(), args[0])
			if err != nil {
				if run, notRun := db.Run(cmd.Context(), args[0]); notRun == nil {
					return usageErrorf("that is a run, and show takes a receipt; see the run with: %s", report.Shell("benchd", "report", run.ID))
				}
				return err
			}
			return a.print(report.Show(receipt, raw))
		},
	}
	cmd.Flags().BoolVar(&raw, "raw", false, "show all of the launch's output")
	return cmd
}
