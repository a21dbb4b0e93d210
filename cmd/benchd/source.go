package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
)

// sourceFlags make a sweep where there is no file, and change one where there is.
type sourceFlags struct {
	sweepFlags
	models                          repeated
	runner                          string
	repository, buildCommand, makes string
	print                           bool
	// tools are those that the command needs beside the runner's program.
	tools []string
}

func (f *sourceFlags) register(cmd *cobra.Command) {
	f.sweepFlags.register(cmd)
	cmd.Flags().VarP(&f.models, "model", "m", "a GGUF `file`, hf:OWNER/REPO:QUANT, or a shape such as tiny, in place of a sweep")
	cmd.Flags().StringVar(&f.runner, "runner", "", "without a sweep, the runner to use (default llama-bench)")
	cmd.Flags().StringVar(&f.repository, "repo", "", "a llama.cpp `repository`, as a folder or a URL, whose refs are built with CMake")
	cmd.Flags().StringVar(&f.buildCommand, "build-command", "", "with --repo, a shell `line` in place of that CMake line")
	cmd.Flags().StringVar(&f.makes, "makes", "", "with --repo, the `program` that the build makes (default: the runner's, in build/bin)")
	cmd.Flags().BoolVar(&f.print, "print-sweep", false, "print the sweep file that does the same, and measure nothing")
}

// sweepOf loads the file, which may be "". With --print-sweep it prints the sweep too.
func (a *app) sweepOf(cmd *cobra.Command, file string, f sourceFlags, sides ...string) (s *sweep.Sweep, err error) {
	dir, err := os.Getwd()
	model := f.models.String()
	a.noteOverridden(f)
	switch {
	case err != nil:
	case f.repository == "" && f.buildCommand+f.makes != "":
		err = usageErrorf("--build-command and --makes go with --repo")
	case file != "" && (f.print || f.runner != ""):
		err = usageErrorf("--print-sweep and --runner are for a command without a sweep file")
	case file != "":
		s, err = sweep.Load(file)
	case model+f.runner == "" && !strings.Contains(strings.Join(append(sides, f.sets...), " "), "model="):
		err = usageErrorf("%s needs a sweep file, or a model with -m", cmd.Name())
	default:
		// A plan has the name of the run that it shows.
		s = sweep.New(strings.Replace(cmd.Name(), "plan", "run", 1), dir)
		if err = s.UseRunner(cmp.Or(f.runner, s.Runner.Name)); err != nil {
			err = usageErrorf("%s", err)
		}
	}
	if err == nil && f.repository != "" {
		err = a.useRepository(s, f, dir)
	}
	if err == nil && model != "" {
		err = s.Set("model", []string{model}, dir)
	}
	if err == nil {
		err = f.apply(s)
	}
	if err != nil || !f.print {
		return s, err
	}
	return s, a.printSweep(s)
}

// noteOverridden is for those who repeat a flag to sweep it, as llama-bench lets them.
func (a *app) noteOverridden(f sourceFlags) {
	if len(f.models) > 1 {
		a.console.Notice("only the last -m counts; to measure several, write --set model=A,B")
	}
	for _, key := range lo.FindDuplicates(lo.Map(f.sets, func(set string, _ int) string { return strings.ToLower(strings.Split(set, "=")[0]) })) {
		a.console.Notice(fmt.Sprintf("only the last value of %s counts; to sweep a key, write --set key=a,b", key))
	}
}

func (a *app) useRepository(s *sweep.Sweep, f sourceFlags, dir string) error {
	makes := cmp.Or(f.makes, "build/bin/"+s.Runner.Program)
	if f.buildCommand == "" {
		targets := append([]string{filepath.Base(makes)}, f.tools...)
		line, backend, err := orchestrator.CMakeLine(a.host(), append(targets, lo.Ternary(s.Runner.NewChecker != nil, []string{"llama-perplexity"}, nil)...))
		if err != nil && !f.print {
			return err
		}
		f.buildCommand = line
		a.console.Notice("builds are for " + backend + ", and --build-command replaces their line: " + line)
	}
	return s.UseRepository(f.repository, dir, f.buildCommand, makes)
}

func (a *app) printSweep(s *sweep.Sweep) error {
	if _, _, err := s.Cells(); err != nil {
		return err
	}
	s.Name = "nightly"
	text, err := s.Text()
	if err == nil {
		_, err = io.WriteString(a.stdout, text+"# To have \"benchd serve\" run it each night:\n# schedule: \"30 2 * * *\"\n")
	}
	return err
}

// repeated is a flag of one string, which remembers those that it overrode.
type repeated []string

func (r *repeated) String() string { return lo.LastOrEmpty(*r) }
func (*repeated) Type() string     { return "string" }

func (r *repeated) Set(text string) error {
	*r = append(*r, text)
	return nil
}
