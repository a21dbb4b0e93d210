package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
)

// sweepFlags change a sweep from the command line.
type sweepFlags struct{ sets, tags []string }

func (f *sweepFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.sets, "set", nil, "override a key of the sweep: `key=value`, or key=a,b to sweep it")
	cmd.Flags().StringArrayVar(&f.tags, "tag", nil, "add a condition to every receipt: `key=value`")
}

func (f *sweepFlags) load(path string) (*sweep.Sweep, error) {
	s, err := sweep.Load(path)
	if err != nil {
		return nil, err
	}
	return s, f.apply(s)
}

func (f *sweepFlags) apply(s *sweep.Sweep) error {
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	for _, set := range f.sets {
		key, values, ok := sweep.SplitSetting(set)
		if !ok {
			return usageErrorf("--set %s has no value; write --set key=value", set)
		}
		if err := s.Set(key, values, dir); err != nil {
			return usageErrorf("--set %s: %s", key, err)
		}
	}
	for _, tag := range f.tags {
		key, value, ok := strings.Cut(tag, "=")
		if !ok {
			return usageErrorf("--tag %s has no value; write --tag key=value", tag)
		}
		if err := s.Tag(key, value); err != nil {
			return err
		}
	}
	return nil
}
