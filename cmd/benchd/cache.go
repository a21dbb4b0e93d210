package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/lru"
	"github.com/benchd-dev/benchd/runners/models/cache"
)

func (a *app) cacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List or prune the quantized models and other files that benchd has made",
		Long: `Lists the quantized models, importance matrices and logits that benchd has made,
the most recently used first.

The cache is held to $` + cache.LimitVariable + ` gigabytes (default 200). What a run is using is
never removed, and what has been removed is made again when a sweep needs it.`,
		Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			files, limit, err := openCache()
			if err != nil {
				return err
			}
			entries, err := files.Entries()
			if err != nil {
				return err
			}
			entries = slices.DeleteFunc(entries, func(e cache.Entry) bool { return e.Size == 0 })
			slices.Reverse(entries)
			r := cacheReport(files, entries)
			r.Headline = fmt.Sprintf("%s in %s, of at most %s", cache.Size(cache.Total(entries)), report.Count(len(entries), "file"), cache.Size(limit))
			return a.print(r)
		},
	}
	cmd.AddCommand(a.pruneCacheCommand())
	return cmd
}

func (a *app) pruneCacheCommand() *cobra.Command {
	var rule cache.Rule
	var all bool
	var gb float64
	var unused string
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove the least recently used files until the cache is within its size",
		Example: "  benchd cache prune --size 50\n  benchd cache prune --unused 30d --dry-run",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			files, limit, err := openCache()
			if err != nil {
				return err
			}
			switch rule.Size = limit; {
			case !(gb >= 0):
				return usageErrorf("--size cannot be %v; write a number of gigabytes, such as 50", gb)
			case all || cmd.Flags().Changed("size"):
				rule.Size = lru.Bytes(gb)
			}
			if rule.UnusedSince, err = parseMoment("--unused", unused, time.Now()); err != nil {
				return err
			}
			return a.pruneCache(files, rule)
		},
	}
	cmd.Flags().Float64Var(&gb, "size", 0, "leave at most this many `GB` (default: the cache's size)")
	cmd.Flags().StringVar(&unused, "unused", "", "also remove what has not been used for this `time`: 12h, 30d, or since a date")
	cmd.Flags().BoolVar(&all, "all", false, "remove everything that no run is using")
	cmd.Flags().BoolVar(&rule.DryRun, "dry-run", false, "only list what would be removed")
	cmd.MarkFlagsMutuallyExclusive("all", "size")
	return cmd
}

func (a *app) pruneCache(files *cache.Cache, rule cache.Rule) error {
	removed, err := files.Prune(rule)
	if err != nil {
		return err
	}
	left, err := files.Entries()
	if err != nil {
		return err
	}
	r, verb, remaining := cacheReport(files, removed), "removed", cache.Total(left)
	if rule.DryRun {
		verb, remaining = "would remove", remaining-cache.Total(removed)
	}
	r.Headline = fmt.Sprintf("%s %s (%s), which leaves %s", verb, report.Count(len(removed), "file"), cache.Size(cache.Total(removed)), cache.Size(remaining))
	if used := slices.DeleteFunc(left, func(e cache.Entry) bool { return !e.InUse || e.Size == 0 }); len(used) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("a run is using %s (%s)", report.Count(len(used), "file"), cache.Size(cache.Total(used))))
	}
	return a.print(r)
}

func openCache() (files *cache.Cache, limit int64, err error) {
	if limit, err = cache.Limit(); err != nil {
		return nil, 0, usageErrorf("%s", err)
	}
	home, err := userdirs.Home()
	return cache.In(home), limit, err
}

type cachedFile struct {
	Path     string    `json:"path"`
	SizeGB   float64   `json:"size_gb"`
	LastUsed time.Time `json:"last_used"`
	InUse    bool      `json:"in_use"`
}

func cacheReport(files *cache.Cache, entries []cache.Entry) report.Report {
	table := report.Table{Columns: []string{"file", "size", "last used"}, Numeric: []string{"size"}}
	records, data := [][]string{{"path", "size_gb", "last_used", "in_use"}}, []cachedFile{}
	for _, entry := range entries {
		file := cachedFile{entry.Path, float64(entry.Size) / receipts.BytesPerGB, entry.LastUsed.UTC(), entry.InUse}
		name, _ := filepath.Rel(files.Dir, entry.Path) // it lies under Dir
		used := entry.LastUsed.Format(time.DateTime)
		if entry.InUse {
			used = "in use"
		}
		table.Rows = append(table.Rows, []string{name, cache.Size(entry.Size), used})
		records = append(records, []string{file.Path, report.Exact(&file.SizeGB), file.LastUsed.Format(time.RFC3339), strconv.FormatBool(file.InUse)})
		data = append(data, file)
	}
	r := report.OfTable(table, data)
	r.Records, r.Context = records, files.Dir
	if free, known := files.Free(); known {
		r.Context += " · " + cache.Size(free) + " free on its disk"
	}
	return r
}
