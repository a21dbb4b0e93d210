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

// An AttentionPoint is one attention backend at one length. A nil pointer is a
// value that is not known.
type AttentionPoint struct {
	// Group names what sets this point's curves apart from the run's others, as
	// in "batch=4,precision=fp16". It is empty if the run has one set of curves.
	Group     string             `json:"group"`
	Attention string             `json:"attention"`
	KVLen     int                `json:"kv_len"`
	Metric    string             `json:"metric"`
	Better    receipts.Direction `json:"better"`
	// Value and MFUPercent are medians over the rounds.
	Value      *float64 `json:"value"`
	MFUPercent *float64 `json:"mfu_percent"`
	PeakMemGB  *float64 `json:"peak_mem_gb"`
	// Relative is the point's speed as a share of the best backend's in the same
	// group at the same length, which has 1.
	Relative *float64 `json:"relative"`
	// Status is ok if any launch gave a value, and else how they ended.
	Status     receipts.Status     `json:"status"`
	Failures   []string            `json:"failures"`
	Warnings   []string            `json:"warnings"`
	Conditions receipts.Conditions `json:"conditions"`

	environment receipts.Conditions
}

// AttentionPoints turns a run's receipts into curves, in the order of group,
// length and backend. It returns none unless each has "attention" and "kv_len".
func AttentionPoints(all []receipts.Receipt) []AttentionPoint {
	all = standing(all)
	if slices.ContainsFunc(all, func(r receipts.Receipt) bool {
		_, err := strconv.Atoi(r.Conditions["kv_len"])
		return err != nil || r.Conditions["attention"] == ""
	}) {
		return nil
	}
	cells := Cells(all)
	curvesOf := curveSettings(cells)
	var points []AttentionPoint
	var sets []receipts.Conditions
	for _, own := range byPoint(cells, curvesOf) {
		points, sets = append(points, pointOf(own)), append(sets, curvesOf(own[0]))
	}
	for i, name := range groupNames(sets) {
		points[i].Group = name
	}
	slices.SortStableFunc(points, func(a, b AttentionPoint) int {
		return cmp.Or(inNaturalOrder(a.Group, b.Group), cmp.Compare(a.KVLen, b.KVLen), cmp.Compare(a.Attention, b.Attention))
	})
	var ranked []AttentionPoint
	for _, rivals := range lo.PartitionBy(points, AttentionPoint.row) {
		if warning := unlikeEnvironments(mapped(rivals, func(p AttentionPoint) receipts.Conditions { return p.environment })); warning != "" {
			for i := range rivals {
				rivals[i].Warnings = append(rivals[i].Warnings, warning)
			}
		}
		ranked = append(ranked, withRelative(rivals)...)
	}
	return ranked
}

func byPoint(cells [][]receipts.Receipt, curvesOf func(receipts.Receipt) receipts.Conditions) [][]receipts.Receipt {
	return regrouped(cells, func(r receipts.Receipt) string {
		return fingerprint(curvesOf(r), r.Conditions["attention"], r.Conditions["kv_len"])
	})
}

// curveSettings returns a function that gives the conditions of the problem
// that a receipt solved, apart from its length.
func curveSettings(cells [][]receipts.Receipt) func(receipts.Receipt) receipts.Conditions {
	all := mapped(cells, func(cell []receipts.Receipt) receipts.Receipt { return cell[0] })
	without := func(apart ...string) func(receipts.Receipt) receipts.Conditions {
		settings := settingsOf(all, apart...)
		return func(r receipts.Receipt) receipts.Conditions {
			curves := settings(r)
			curves["metric"] = r.Metric
			return curves
		}
	}
	every := func(holds func(receipts.Conditions) bool) bool {
		return !slices.ContainsFunc(all, func(r receipts.Receipt) bool { return !holds(r.Conditions) })
	}
	// These may follow from a backend and a length, and then would part a curve or its rivals.
	following := []string{"block_q", "block_kv", "page_size", "max_blocks_per_seq", "max_num_seqs", "build"}
	if every(func(c receipts.Conditions) bool { return c["shape"] != "" }) {
		following = append(following, "heads", "kv_heads", "head_dim")
	}
	if every(func(c receipts.Conditions) bool { return c["phase"] != "" || c["query_len"] == c["kv_len"] }) {
		following = append(following, "query_len")
	}
	apart := []string{"attention", "kv_len"}
	points, varying := len(byPoint(cells, without(apart...))), receipts.Varying(mapped(all, without(apart...))...)
	for _, key := range following {
		if wider := append(slices.Clip(apart), key); slices.Contains(varying, key) && len(byPoint(cells, without(wider...))) == points {
			apart = wider
		}
	}
	return without(apart...)
}

func (p AttentionPoint) row() string { return fmt.Sprint(p.Group, " ", p.KVLen) }

func pointOf(own []receipts.Receipt) AttentionPoint {
	worked := slices.DeleteFunc(slices.Clone(own), func(r receipts.Receipt) bool { return r.Status != receipts.OK })
	known := worked
	if len(worked) == 0 {
		known = own
	}
	point := AttentionPoint{
		Attention: known[0].Conditions["attention"], Metric: known[0].Metric, Better: known[0].Better, Status: known[0].Status,
		Value: stats.MedianOf(worked, valueOf), MFUPercent: stats.MedianOf(worked, func(r receipts.Receipt) *float64 { return r.MFUPercent }), PeakMemGB: stats.LargestOf(worked, peakMemory),
		Conditions: receipts.Shared(mapped(known, conditionsOf)...), environment: environmentOf(worked),
	}
	point.KVLen, _ = strconv.Atoi(known[0].Conditions["kv_len"]) // AttentionPoints has checked it
	point.Failures, point.Warnings = remarksOn(own)
	return point
}

func withRelative(rivals []AttentionPoint) []AttentionPoint {
	speed := func(p AttentionPoint) float64 {
		if value := lo.FromPtr(p.Value); p.Better == receipts.Lower && value > 0 {
			return 1 / value
		}
		return lo.FromPtr(p.Value)
	}
	best := slices.Max(mapped(rivals, speed))
	for i, point := range rivals {
		if speed(point) > 0 {
			rivals[i].Relative = new(speed(point) / best)
		}
	}
	return rivals
}

func attention(about subject, points []AttentionPoint) Report {
	backends := slices.Compact(slices.Sorted(slices.Values(mapped(points, func(p AttentionPoint) string { return p.Attention }))))
	suffix := ""
	if len(lo.PartitionBy(points, func(p AttentionPoint) string { return p.Metric })) == 1 {
		suffix = " " + unit(points[0].Metric)
	}
	figures := append([]string{"kv_len"}, mapped(backends, func(backend string) string { return backend + suffix })...)
	table := Table{Columns: slices.Concat([]string{"curves"}, figures, []string{"fastest", "lead", "its MFU"}), Numeric: append(figures, "lead", "its MFU")}
	var warnings, failures remarks
	wins, measured := map[string]int{}, 0
	for _, rivals := range lo.PartitionBy(points, AttentionPoint.row) {
		cells := make([]string, len(backends))
		for _, p := range rivals {
			cells[slices.Index(backends, p.Attention)] = cmp.Or(Number(p.Value), string(p.Status))
			name := rowName([]string{p.Attention, p.row()})
			for _, warning := range p.Warnings {
				warnings.add(name, warning)
			}
			for _, failure := range p.Failures {
				failures.add(name, failure)
			}
		}
		slices.SortStableFunc(rivals, func(a, b AttentionPoint) int { return cmp.Compare(lo.FromPtr(b.Relative), lo.FromPtr(a.Relative)) })
		var fastest, lead string
		if len(rivals) > 1 && rivals[1].Relative != nil {
			lead = fmt.Sprintf("%.2f×", 1 / *rivals[1].Relative)
		}
		if rivals[0].Relative != nil {
			measured++
		}
		if leaders := leadersOf(rivals); len(backends) > 1 {
			if fastest = strings.Join(leaders, " ≈ "); len(leaders) == 1 {
				wins[fastest]++
			}
		}
		table.Rows = append(table.Rows, slices.Concat([]string{rivals[0].Group, strconv.Itoa(rivals[0].KVLen)}, cells,
			[]string{fastest, lead, formatted("%.1f%%", rivals[0].MFUPercent)}))
	}
	shared := receipts.Shared(mapped(points, func(p AttentionPoint) receipts.Conditions { return p.Conditions })...)
	return Report{
		Headline: about.title + ": " + attentionHeadline(backends, wins, measured), Table: table.withoutEmptyColumns(),
		Context: contextOf(shared, about.runs), Details: factsOf(shared),
		Warnings: warnings.list(len(points)), Notes: failures.list(len(points)), Records: attentionRecords(points), Data: points,
	}
}

// leastLead is the ratio below which medians count as a tie. It is delta's default margin.
const leastLead = 1.02

// leadersOf returns the fastest backend and those that tie with it.
func leadersOf(rivals []AttentionPoint) (leaders []string) {
	for _, p := range rivals {
		if lo.FromPtr(p.Relative)*leastLead > 1 {
			leaders = append(leaders, p.Attention)
		}
	}
	return leaders
}

// attentionHeadline counts only the cases in which something was measured.
func attentionHeadline(backends []string, wins map[string]int, cases int) string {
	var parts []string
	ties := cases
	for _, backend := range slices.SortedStableFunc(slices.Values(backends), func(a, b string) int { return cmp.Compare(wins[b], wins[a]) }) {
		switch ties -= wins[backend]; {
		case wins[backend] == 0:
		case len(parts) == 0:
			parts = append(parts, fmt.Sprintf("%s has the best median in %d of %s", backend, wins[backend], Count(cases, "case")))
		default:
			parts = append(parts, fmt.Sprintf("%s in %d", backend, wins[backend]))
		}
	}
	switch {
	case cases == 0:
		return "nothing was measured"
	case len(backends) == 1:
		return backends[0] + " against length"
	case ties == cases:
		return "no backend leads by 2% in any case"
	case ties > 0:
		parts = append(parts, fmt.Sprintf("and none leads by 2%% in %d", ties))
	}
	return strings.Join(parts, ", ")
}

func attentionRecords(points []AttentionPoint) [][]string {
	keys := inReadingOrder(receipts.Varying(mapped(points, func(p AttentionPoint) receipts.Conditions { return p.Conditions })...))
	keys = slices.DeleteFunc(keys, func(key string) bool { return key == "attention" || key == "kv_len" })
	records := [][]string{withConditionColumns([]string{
		"group", "attention", "kv_len", "metric", "better", "value", "mfu_percent", "peak_mem_gb", "relative", "status", "failures", "warnings",
	}, keys)}
	for _, p := range points {
		records = append(records, slices.Concat([]string{p.Group, p.Attention, strconv.Itoa(p.KVLen), p.Metric, string(p.Better)},
			mapped([]*float64{p.Value, p.MFUPercent, p.PeakMemGB, p.Relative}, Exact),
			[]string{string(p.Status), strings.Join(p.Failures, "; "), strings.Join(p.Warnings, "; ")},
			mapped(keys, func(key string) string { return p.Conditions[key] })))
	}
	return records
}
