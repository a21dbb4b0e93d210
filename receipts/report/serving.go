package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// ServingMetrics are those of a server under load, its throughput first.
func ServingMetrics() []string {
	return []string{"output_tok_per_sec", "ttft_p50_ms", "ttft_p99_ms", "tpot_p50_ms", "tpot_p99_ms"}
}

// A Load is one server under one number of users, or one rate.
type Load struct {
	// Group names what sets its server apart from the run's others.
	Group      string
	Conditions receipts.Conditions
	// Key is users or rate.
	Key    string
	Amount float64
	// Medians are over the launches, and Limits those of the slo, by metric.
	Medians, Limits map[string]float64
	// Met is nil without an slo. A launch that did not work misses it.
	Met *bool

	launches []receipts.Receipt
}

// Loads returns those of a run of servers, group by group and the lightest first. It returns none for any other run.
func Loads(all []receipts.Receipt) (loads []Load) {
	all = standing(all)
	if !lo.EveryBy(all, func(r receipts.Receipt) bool { return slices.Contains(ServingMetrics(), r.Metric) }) {
		return nil
	}
	cellOf, serverOf := settingsOf(all), settingsOf(all, "users", "rate")
	var servers []receipts.Conditions
	for _, own := range lo.PartitionBy(all, func(r receipts.Receipt) string { return fingerprint(cellOf(r)) }) {
		loads, servers = append(loads, loadOf(own)), append(servers, serverOf(own[0]))
	}
	for i, name := range groupNames(servers) {
		loads[i].Group = name
	}
	slices.SortStableFunc(loads, func(a, b Load) int { return cmp.Or(inNaturalOrder(a.Group, b.Group), cmp.Compare(a.Amount, b.Amount)) })
	return loads
}

func loadOf(own []receipts.Receipt) Load {
	load := Load{Conditions: receipts.Shared(mapped(own, conditionsOf)...), Key: "users", Medians: map[string]float64{}, Limits: map[string]float64{}}
	if load.Conditions["rate"] != "" {
		load.Key = "rate"
	}
	load.Amount, _ = strconv.ParseFloat(load.Conditions[load.Key], 64) // an import may not say
	met := lo.EveryBy(own, func(r receipts.Receipt) bool { return r.Status == receipts.OK })
	for metric, launches := range lo.GroupBy(own, func(r receipts.Receipt) string { return r.Metric }) {
		if len(launches) > len(load.launches) {
			load.launches = launches
		}
		median := stats.MedianOf(lo.Filter(launches, func(r receipts.Receipt, _ int) bool { return r.Status == receipts.OK }), valueOf)
		if median != nil {
			load.Medians[metric] = *median
		}
		if limit := observed(receipts.ObservedSLO)(launches[0]); limit != nil {
			load.Limits[metric] = *limit
			met = met && (*median == *limit || *median > *limit == (launches[0].Better == receipts.Higher))
		}
	}
	if len(load.Limits) > 0 {
		load.Met = &met
	}
	return load
}

// capacity says for each server the heaviest load that met the slo, and below which none missed it.
func capacity(loads []Load) string {
	var parts []string
	for _, own := range lo.PartitionBy(lo.Filter(loads, func(l Load, _ int) bool { return l.Met != nil }), func(l Load) string { return l.Group }) {
		name := func(l Load) string {
			return lo.Ternary(l.Key == "rate", Exact(&l.Amount)+" requests a second", Count(int(l.Amount), "user"))
		}
		var part string
		switch missed := slices.IndexFunc(own, func(l Load) bool { return !*l.Met }); missed {
		case -1:
			part = name(own[len(own)-1]) + " met the slo, the most that was tried"
		case 0:
			part = "not even " + name(own[0]) + " met the slo"
		default:
			part = fmt.Sprintf("%s met the slo, and %s did not", name(own[missed-1]), Exact(&own[missed].Amount))
		}
		parts = append(parts, strings.TrimPrefix(own[0].Group+": "+part, ": "))
	}
	return strings.Join(parts, "; ")
}

// withLoads gives a summary a row for each load, with the metrics side by side.
func (r Report) withLoads(loads []Load) Report {
	keys := columnsFor(mapped(loads, func(l Load) receipts.Conditions { return l.Conditions }))
	table := Table{Columns: slices.Concat(keys, ServingMetrics(), []string{"launches", "slo"}), Numeric: ServingMetrics()}
	for _, load := range loads {
		figures := mapped(ServingMetrics(), func(metric string) string { return Number(lo.EmptyableToPtr(load.Medians[metric])) })
		met := ""
		if load.Met != nil {
			met = lo.Ternary(*load.Met, "met", "missed")
		}
		table.Rows = append(table.Rows, slices.Concat(valuesOf(load.Conditions, keys), figures, []string{statuses(load.launches), met}))
	}
	r.Drawn = loads
	if r.Table = table.withoutEmptyColumns(); capacity(loads) != "" {
		r.Headline = capacity(loads) + " · " + r.Headline
		limits := lo.MapToSlice(loads[0].Limits, func(metric string, limit float64) string { return metric + " " + Exact(&limit) })
		r.Notes = append(r.Notes, "the slo is "+strings.Join(slices.Sorted(slices.Values(limits)), ", ")+", in the median launch, with no request lost")
	}
	return r
}
