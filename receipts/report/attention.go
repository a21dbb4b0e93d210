package report

import (
	"cmp"
	"fmt"
	"maps"
	"path"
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
	Group     string `json:"group"`
	Attention string `json:"attention"`
	// Backend is Attention with the build and the tile, where those set rivals apart, as in "torch flash".
	Backend string             `json:"backend"`
	KVLen   int                `json:"kv_len"`
	Metric  string             `json:"metric"`
	Better  receipts.Direction `json:"better"`
	// Value and MFUPercent are medians over the rounds.
	Value      *float64 `json:"value"`
	MFUPercent *float64 `json:"mfu_percent"`
	PeakMemGB  *float64 `json:"peak_mem_gb"`
	// Relative is the point's speed as a share of the best backend's in the same
	// group at the same length, which has 1.
	Relative *float64 `json:"relative"`
	// Rank is its place among those backends, from 1.
	Rank *int `json:"rank"`
	// Status is ok if any launch gave a value and none a wrong output, and else how they ended.
	Status     receipts.Status     `json:"status"`
	Failures   []string            `json:"failures"`
	Warnings   []string            `json:"warnings"`
	Conditions receipts.Conditions `json:"conditions"`

	environment, means receipts.Conditions
	// kernel is Backend without the tile.
	kernel string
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
	curvesOf, meansOf := curveSettings(cells)
	var points []AttentionPoint
	var sets []receipts.Conditions
	for _, own := range byPoint(cells, curvesOf, meansOf) {
		point := pointOf(own)
		point.means = meansOf(own[0])
		points, sets = append(points, point), append(sets, curvesOf(own[0]))
	}
	for i, name := range groupNames(sets) {
		points[i].Group = name
	}
	nameBackends(points)
	slices.SortStableFunc(points, func(a, b AttentionPoint) int {
		return cmp.Or(inNaturalOrder(a.Group, b.Group), cmp.Compare(a.KVLen, b.KVLen), cmp.Compare(a.Backend, b.Backend))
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

type conditionsOfReceipt = func(receipts.Receipt) receipts.Conditions

func byPoint(cells [][]receipts.Receipt, curvesOf, meansOf conditionsOfReceipt) [][]receipts.Receipt {
	return regrouped(cells, func(r receipts.Receipt) string {
		return fingerprint(curvesOf(r), fingerprint(meansOf(r)), r.Conditions["kv_len"])
	})
}

var (
	tileKeys = []string{"block_q", "block_kv", "stages"}
	// meansKeys say how a problem is solved, and not which. Receipts that differ in them alone are rivals.
	meansKeys = append([]string{"build", "attention"}, tileKeys...)
)

// curveSettings returns functions that give the conditions of the problem that a
// receipt solved, apart from its length, and of the means by which it did.
func curveSettings(cells [][]receipts.Receipt) (curvesOf, meansOf conditionsOfReceipt) {
	all := mapped(cells, func(cell []receipts.Receipt) receipts.Receipt { return cell[0] })
	whole := settingsOf(all)
	meansOf = func(r receipts.Receipt) receipts.Conditions { return lo.PickByKeys(whole(r), meansKeys) }
	without := func(apart ...string) conditionsOfReceipt {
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
	following := []string{"page_size", "max_blocks_per_seq", "max_num_seqs"}
	if every(func(c receipts.Conditions) bool { return c["shape"] != "" }) {
		following = append(following, "heads", "kv_heads", "head_dim")
	}
	if every(func(c receipts.Conditions) bool { return c["phase"] != "" || c["query_len"] == c["kv_len"] }) {
		following = append(following, "query_len")
	}
	apart := append([]string{"kv_len"}, meansKeys...)
	points, varying := len(byPoint(cells, without(apart...), meansOf)), receipts.Varying(mapped(all, without(apart...))...)
	for _, key := range following {
		if wider := append(slices.Clip(apart), key); slices.Contains(varying, key) && len(byPoint(cells, without(wider...), meansOf)) == points {
			apart = wider
		}
	}
	return without(apart...), meansOf
}

// nameBackends names a tile only where one kernel is its own rival, since a tile may also follow from the length.
func nameBackends(points []AttentionPoint) {
	means := func(p AttentionPoint) receipts.Conditions { return p.means }
	kernel := func(p AttentionPoint) [2]string { return [2]string{p.means["build"], p.Attention} }
	swept := map[[2]string][]string{}
	for _, same := range lo.PartitionBy(points, func(p AttentionPoint) string { return fmt.Sprintf("%q %q", p.row(), kernel(p)) }) {
		swept[kernel(same[0])] = append(swept[kernel(same[0])], receipts.Varying(mapped(same, means)...)...)
	}
	severalBuilds := slices.Contains(receipts.Varying(mapped(points, means)...), "build")
	for i, p := range points {
		words := []string{lo.Ternary(severalBuilds, p.means["build"], ""), p.Attention}
		points[i].kernel = strings.Join(lo.Compact(words), " ")
		if isOneKernel(p.means["build"]) {
			points[i].kernel = p.means["build"]
		}
		for _, key := range tileKeys {
			if slices.Contains(swept[kernel(p)], key) && p.means[key] != "" {
				words = append(words, key+"="+p.means[key])
			}
		}
		points[i].Backend = strings.Join(lo.Compact(words), " ")
	}
}

// isOneKernel is true of a user's file, which runs the same code under each value of "attention".
func isOneKernel(build string) bool {
	return slices.Contains([]string{".py", ".cu", ".ptx"}, path.Ext(build))
}

func (p AttentionPoint) row() string { return fmt.Sprint(p.Group, " ", p.KVLen) }

func pointOf(own []receipts.Receipt) AttentionPoint {
	worked := slices.DeleteFunc(slices.Clone(own), func(r receipts.Receipt) bool { return r.Status != receipts.OK })
	known := worked
	// A race gives the right answer in some launches, and their times are not those of a right kernel.
	if wrong := slices.DeleteFunc(slices.Clone(own), func(r receipts.Receipt) bool { return !gaveWrongOutput(r) }); len(wrong) > 0 {
		worked, known = nil, wrong
	} else if len(worked) == 0 {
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

// gaveWrongOutput tells that from a launch that was disturbed, which keeps its time.
func gaveWrongOutput(r receipts.Receipt) bool {
	return r.Status == receipts.Invalid && r.Value == nil && r.Conditions["runner"] == "cuda"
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
			rivals[i].Rank = new(1 + lo.CountBy(rivals, func(other AttentionPoint) bool { return speed(other) > speed(point) }))
		}
	}
	return rivals
}

func attention(about subject, points []AttentionPoint) Report {
	backends := slices.Compact(slices.Sorted(slices.Values(mapped(points, func(p AttentionPoint) string { return p.Backend }))))
	var warnings, failures remarks
	wins, measured := map[string]int{}, 0
	rows := lo.PartitionBy(points, AttentionPoint.row)
	for _, rivals := range rows {
		for _, p := range rivals {
			name := rowName([]string{p.Backend, p.row()})
			for _, warning := range p.Warnings {
				warnings.add(name, warning)
			}
			for _, failure := range p.Failures {
				failures.add(name, failure)
			}
		}
		slices.SortStableFunc(rivals, func(a, b AttentionPoint) int { return cmp.Compare(lo.FromPtr(b.Relative), lo.FromPtr(a.Relative)) })
		if rivals[0].Relative != nil {
			measured++
		}
		if winner := winnerOf(rivals); winner != "" {
			wins[winner]++
		}
	}
	units := ""
	if len(lo.PartitionBy(points, func(p AttentionPoint) string { return p.Metric })) == 1 {
		units = unit(points[0].Metric)
	}
	table := backendsAcross(rows, backends, units)
	if slices.ContainsFunc(points, func(p AttentionPoint) bool { return p.Backend != p.Attention }) {
		table = backendsDown(rows, units)
	}
	shared := receipts.Shared(mapped(points, func(p AttentionPoint) receipts.Conditions { return p.Conditions })...)
	return Report{
		Headline: about.title + ": " + attentionHeadline(backends, wins, measured), Table: table.withoutEmptyColumns(),
		Context: contextOf(shared, about.runs), Details: factsOf(shared),
		Warnings: warnings.list(len(points)), Notes: append(changesOfLead(rows), failures.list(len(points))...), Records: attentionRecords(points), Data: points,
	}
}

// backendsAcross has a column for each backend. A row's rivals come fastest first.
func backendsAcross(rows [][]AttentionPoint, backends []string, units string) Table {
	figures := append([]string{"kv_len"}, mapped(backends, func(backend string) string { return strings.TrimSpace(backend + " " + units) })...)
	table := Table{Columns: slices.Concat([]string{"curves"}, figures, []string{"fastest", "lead", "its MFU"}), Numeric: append(figures, "lead", "its MFU")}
	for _, rivals := range rows {
		cells := make([]string, len(backends))
		for _, p := range rivals {
			cells[slices.Index(backends, p.Backend)] = cmp.Or(Number(p.Value), string(p.Status))
		}
		var fastest, lead string
		if len(rivals) > 1 && rivals[1].Relative != nil {
			lead = fmt.Sprintf("%.2f×", 1 / *rivals[1].Relative)
		}
		if len(backends) > 1 {
			fastest = strings.Join(leadersOf(rivals), " ≈ ")
		}
		table.Rows = append(table.Rows, slices.Concat([]string{rivals[0].Group, strconv.Itoa(rivals[0].KVLen)}, cells,
			[]string{fastest, lead, formatted("%.1f%%", rivals[0].MFUPercent)}))
	}
	return table
}

// backendsDown ranks them in rows, since builds and tiles make too many for columns. It leaves skips to the notes.
func backendsDown(rows [][]AttentionPoint, units string) Table {
	value := cmp.Or(units, "value")
	table := Table{Columns: []string{"curves", "kv_len", "rank", "backend", value, "of the best", "MFU"}, Numeric: []string{"kv_len", "rank", value, "of the best", "MFU"}}
	for _, p := range slices.Concat(rows...) {
		if p.Status != receipts.Skipped {
			table.Rows = append(table.Rows, []string{
				p.Group, strconv.Itoa(p.KVLen), rankOf(p), p.Backend, cmp.Or(Number(p.Value), string(p.Status)), formatted("%.2f×", p.Relative), formatted("%.1f%%", p.MFUPercent),
			})
		}
	}
	return table
}

func rankOf(p AttentionPoint) string {
	if p.Rank == nil {
		return ""
	}
	return strconv.Itoa(*p.Rank)
}

// changesOfLead names the lengths between which another backend wins. A tie changes nothing.
func changesOfLead(rows [][]AttentionPoint) (notes []string) {
	var before []AttentionPoint
	for _, rivals := range rows {
		if winnerOf(rivals) == "" {
			continue
		}
		if now := rivals[0]; before != nil && before[0].Group == now.Group && winnerOf(before) != winnerOf(rivals) && lo.None(leadersOf(before), leadersOf(rivals)) {
			note := fmt.Sprintf("the lead passes from %s at %d tokens to %s at %d", winnerOf(before), before[0].KVLen, winnerOf(rivals), now.KVLen)
			timed := func(among []AttentionPoint, backend string) bool {
				return slices.ContainsFunc(among, func(p AttentionPoint) bool { return p.Backend == backend && p.Relative != nil })
			}
			if !timed(rivals, before[0].Backend) || !timed(before, now.Backend) {
				note += ", but the two were not both timed at both lengths"
			}
			notes = append(notes, strings.Join(lo.Compact([]string{now.Group, note}), ": "))
		}
		before = rivals
	}
	return notes
}

// winnerOf returns the backend that leads, or "" for a tie. A kernel that ties only with its own tiles still beats the others.
func winnerOf(rivals []AttentionPoint) string {
	leaders := leadersOf(rivals)
	if len(leaders) == 0 {
		return ""
	}
	isOther := func(p AttentionPoint) bool { return p.kernel != rivals[0].kernel && p.Relative != nil }
	switch {
	case len(leaders) == 1:
		return leaders[0]
	case slices.IndexFunc(rivals, isOther) >= len(leaders):
		return rivals[0].kernel
	}
	return ""
}

// leastLead is the ratio below which medians count as a tie. It is delta's default margin.
const leastLead = 1.02

// leadersOf returns the fastest backend and those that tie with it.
func leadersOf(rivals []AttentionPoint) (leaders []string) {
	for _, p := range rivals {
		if lo.FromPtr(p.Relative)*leastLead > 1 {
			leaders = append(leaders, p.Backend)
		}
	}
	return leaders
}

// attentionHeadline counts only the cases in which something was measured.
func attentionHeadline(backends []string, wins map[string]int, cases int) string {
	var parts []string
	ties := cases
	for _, backend := range slices.SortedFunc(maps.Keys(wins), func(a, b string) int { return cmp.Or(cmp.Compare(wins[b], wins[a]), cmp.Compare(a, b)) }) {
		if ties -= wins[backend]; len(parts) == 0 {
			parts = append(parts, fmt.Sprintf("%s has the best median in %d of %s", backend, wins[backend], Count(cases, "case")))
		} else {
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
	records := [][]string{append(withConditionColumns([]string{
		"group", "attention", "kv_len", "metric", "better", "value", "mfu_percent", "peak_mem_gb", "relative", "status", "failures", "warnings",
	}, keys), "backend", "rank")}
	for _, p := range points {
		records = append(records, slices.Concat([]string{p.Group, p.Attention, strconv.Itoa(p.KVLen), p.Metric, string(p.Better)},
			mapped([]*float64{p.Value, p.MFUPercent, p.PeakMemGB, p.Relative}, Exact),
			[]string{string(p.Status), strings.Join(p.Failures, "; "), strings.Join(p.Warnings, "; ")},
			mapped(keys, func(key string) string { return p.Conditions[key] }), []string{p.Backend, rankOf(p)}))
	}
	return records
}
