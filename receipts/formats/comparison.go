package formats

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
)

const formatComparison = "comparison table"

// proseNames are llama-bench's names for the columns of compare-llama-bench.py, and those that people write.
var proseNames = map[string]string{
	"gpu_layers": "n_gpu_layers", "file": "model_filename", "model_name": "model_type", "model_size_gib": "model_size", "size_gib": "model_size", "num._of_par": "params",
	"batch_size": "n_batch", "microbatch_size": "n_ubatch", "ubatch": "n_ubatch", "ub": "n_ubatch", "k_type": "type_k", "v_type": "type_v",
	"flashattention": "flash_attn", "flash_attention": "flash_attn", "tensor_overrides": "tensor_buft_overrides", "task": "test", "quantization": "quant", "quants": "quant",
	"notes": "note", "remarks": "note", "comment": "note", "comments": "note", "ggml_op": "op", "op_parameters": "parameters",
}

var (
	tokenRate  = pattern(`(?i)(?:^|[^a-z])((?:t|tk|toks?|tokens?) ?(?:/ ?|[ _]per[ _])s(?:ec(?:ond)?)?|tps|tok_s)(?:$|[^a-z])`)
	kernelRate = pattern(`(?i)(?:^|[^a-z])([tg]flops|(?:bandwidth \()?gb/s\)?|[uµ]s/run)(?:$|[^a-z])`)
	testTitle  = pattern(`(?i)(?:^|[^a-z])((pp|tg)[ _-]?(\d+)(?: ?\+ ?tg ?(\d+))?(?:(?: ?@ ?(?:d|depth)?|[_ ]d) ?=? ?(\d+(?:,\d{3})*k?))?)(?:$|[^a-z\d])`)
	phaseTitle = pattern(`(?i)(?:^|[^a-z])((?:s_)?(?:(pp|prompt(?: processing)?|prefill)|tg|decode|gen|generation))(?:$|[^a-z-])`)
	// These columns follow from the speeds, or describe their spread.
	derivedTitle = pattern(`(?i)(?:^|[^a-z])(?:speed[- ]?up|diff(?:erence)?|delta|change|gain|ratio|improvement|uplift|boost|winner|faster|vs|std ?(?:dev)?|sd)(?:$|[^a-z])|[%Δ±×]`)
	otherUnit    = pattern(`(?i)(?:^|[^\w])(?:ms|s|sec|w|j|[mg]i?b|time|watts?|peak|min|max|total|req)(?:$|[^a-z-])`)
	// These are results too, and as conditions would make a series of every row.
	otherResult  = pattern(`(?i)(?:^|[^a-z])(?:(?:max|peak)[ _](?:mem|memory|vram|rss)|(?:mem|memory|vram) (?:us\w+|max|peak)|ttft|ppl|perplexity|kld|latency|ms)(?:$|[^a-z])`)
	otherFigures = pattern(`(?i)^\W*(?:\w+ )?(?:speed-?ups?|ratios?|relative|energy|power|memory)\b|\((?:%|[MG]i?B|W)\)`)
	// A column of speedups does not make these speeds.
	timeFigures = pattern(`(?i)^\W*(?:\w+ )?latenc(?:y|ies)\b|(?:lower|smaller|less) is better|time per |\((?:[mµu]?s|seconds)\)|\b(?:in ms|ms/t(?:ok(?:en)?)?)\b`)
	// A speed for each dollar, or in thousands, is not one in tokens a second.
	scaledRate  = pattern(`(?i)(?:/ ?|per )(?:[$€£]|usd|eur\b|dollar)|[(\[]k ?(?:t|tk|toks?|tokens?)/s`)
	sideSetting = pattern(`^([A-Za-z]\w*) ?= ?(\S+)$`)
	severalGPUs = pattern(`^(\d\d?) ?[x×] (.+)$`)
)

// A speedColumn holds a result in each row.
type speedColumn struct {
	at int
	// side and test are what its title says, if anything. unit is "" for tokens a second.
	side, test, unit string
}

// A comparison is a table that has its sides, or its tests, as columns.
type comparison struct {
	speeds []speedColumn
	// keys are llama-bench's names for the columns of conditions, and "" for the others.
	keys  []string
	block string
	sizes map[string]string
	// decimalCommas is set once a speed has shown them.
	decimalCommas bool
}

// cutMatch takes a pattern's first group out of a title, and returns the groups.
func cutMatch(title *string, matches func(string) []int) []string {
	at := matches(*title)
	if at == nil {
		return nil
	}
	groups := make([]string, len(at)/2)
	for i := range groups {
		if at[2*i] >= 0 {
			groups[i] = (*title)[at[2*i]:at[2*i+1]]
		}
	}
	*title = (*title)[:at[2]] + " " + (*title)[at[3]:]
	return groups
}

// testOf spells a match of testTitle as llama-bench does.
func testOf(parts []string) string {
	test := strings.ToLower(parts[2]) + parts[3]
	if parts[4] != "" {
		test += "+tg" + parts[4]
	}
	if depth := strings.ReplaceAll(strings.ToLower(parts[5]), ",", ""); depth != "" && depth != "0" {
		test += "@d" + depth
	}
	return test
}

var titleMarkup = strings.NewReplacer("<br>", " ", "<br/>", " ", "**", "", "`", "", `\_`, "_")

// speedColumnOf reads a title. isSpeed is false for a condition, and for a column that is derived.
func speedColumnOf(title string) (c speedColumn, isSpeed, isDerived bool) {
	if title = titleMarkup.Replace(title); scaledRate().MatchString(title) {
		return c, false, true
	}
	hasUnit := cutMatch(&title, tokenRate().FindStringSubmatchIndex) != nil
	if unit := cutMatch(&title, kernelRate().FindStringSubmatchIndex); unit != nil {
		hasUnit, c.unit = true, strings.ToLower(unit[1])
	}
	if parts := cutMatch(&title, testTitle().FindStringSubmatchIndex); parts != nil {
		c.test = testOf(parts)
	} else if hasUnit && c.unit == "" {
		if parts := cutMatch(&title, phaseTitle().FindStringSubmatchIndex); parts != nil {
			c.test = lo.Ternary(parts[2] != "", "pp", "tg")
		}
	}
	c.side = strings.Trim(strings.Join(strings.Fields(strings.NewReplacer("(", " ", ")", " ", "[", " ", "]", " ").Replace(title)), " "), " _-:,/↑")
	if slices.Contains([]string{"avg", "mean", "average", "speed", "throughput"}, strings.ToLower(c.side)) {
		c.side = ""
	}
	isSpeed = hasUnit || c.test != ""
	// A branch may have any word in its name.
	isBranch := hasUnit && strings.ContainsAny(c.side, "-/_") && !strings.ContainsAny(c.side, " %Δ±")
	isDerived = !isBranch && (derivedTitle().MatchString(c.side) || isSpeed && otherUnit().MatchString(c.side) || !isSpeed && otherResult().MatchString(c.side))
	return c, isSpeed && !isDerived, isDerived
}

func (s *scanner) isComparison(t *table) bool {
	next := s.peek()
	if s.strict || t.has("label") || t.separator == '|' && !isMarkdownRule(next.text) {
		return false
	}
	first := s.firstRow(t)
	if t.separator != '|' && len(first) != len(t.names) {
		return false
	}
	c, derived := &comparison{keys: make([]string, len(t.names)), sizes: map[string]string{}}, false
	for i, title := range t.titles {
		column, isSpeed, isDerived := speedColumnOf(title)
		if column.at, derived = i, derived || isDerived; isSpeed {
			c.speeds = append(c.speeds, column)
		} else if !isDerived {
			c.keys[i] = cmp.Or(proseNames[t.names[i]], printedNames[t.names[i]], t.names[i], unnamedColumn(i))
		}
	}
	hasTest := slices.Contains(c.keys, "test") || slices.Contains(c.keys, "op")
	if len(c.speeds) == 0 && slices.Contains(c.keys, "test") {
		c.takeBuildsAsColumns(t, first)
	}
	sides := lo.Uniq(lo.Map(c.speeds, func(column speedColumn, _ int) string { return column.side }))
	isClear := lo.EveryBy(c.speeds, func(column speedColumn) bool { return containsDigit(column.test) }) ||
		len(sides) > 1 && (hasTest || derived || slices.ContainsFunc(sides, namesBuild)) || hasTest && len(t.names) > 2 && len(c.speeds) == 1
	distinct := lo.UniqBy(c.speeds, func(column speedColumn) speedColumn { column.at = 0; return column })
	// Prose has commas too, and a row may name its unit.
	fits := (t.separator == '|' || hasTest && len(sides) > 1 || slices.ContainsFunc(c.speeds, func(column speedColumn) bool { return isFigure(first[column.at]) })) && !slices.ContainsFunc(t.titles, isFigure)
	if len(c.speeds) == 0 || !isClear || !fits || len(distinct) < len(c.speeds) || hasTest && slices.ContainsFunc(c.speeds, func(column speedColumn) bool { return column.test != "" }) {
		return false
	}
	// Without a unit, only the caption says whether the figures are speeds.
	if above := lo.LastOrEmpty(slices.Concat(s.doc.sections, s.doc.fresh)).text; !slices.ContainsFunc(t.titles, tokenRate().MatchString) && c.speeds[0].unit == "" &&
		(timeFigures().MatchString(above) || !derived && otherFigures().MatchString(above)) {
		s.hint, s.hintLine = "the caption "+quoted(above)+` says that the figures are no speeds; if they are, add "t/s" to their titles`, t.line
		return false
	}
	for i, column := range c.speeds {
		if column.side == "" && lo.CountBy(c.speeds, func(other speedColumn) bool { return other.test == column.test }) > 1 {
			c.speeds[i].side = t.titles[column.at]
		}
	}
	if len(lo.FindDuplicates(lo.Compact(c.keys))) > 0 {
		return false
	}
	t.row, t.ends = func(t *table, cells []string, l line) bool { return s.readComparisonCells(c, t, cells, l) }, true
	for i, key := range c.keys {
		if key == "" {
			t.names[i] = "" // two speeds' may be alike
		}
	}
	return true
}

// takeBuildsAsColumns finds the speeds of a table whose titles name no unit, by llama-bench's tests and the ± in its first row.
func (c *comparison) takeBuildsAsColumns(t *table, first []string) {
	test := slices.Index(c.keys, "test")
	if len(first) != len(t.names) || !testTitle().MatchString(first[test]) {
		return
	}
	for i, title := range t.titles {
		if i > test && c.keys[i] != "" && isFigure(first[i]) && !otherUnit().MatchString(title) && !isPrintedName(t.names[i]) &&
			(strings.Contains(first[i], ".") || namesBuild(title)) {
			c.speeds, c.keys[i] = append(c.speeds, speedColumn{at: i, side: titleMarkup.Replace(title)}), ""
		}
	}
	if len(c.speeds) < 2 {
		c.speeds = nil
	}
}

// figureOf reads a cell such as "**1,204.5** ± 3 t/s 🚀".
func figureOf(cell string) (mean, deviation string) {
	cutMatch(&cell, tokenRate().FindStringSubmatchIndex)
	cell = strings.TrimFunc(oddSpaces.Replace(cell), func(r rune) bool { return r == ' ' || r == '*' || r == '~' || r > 0x2190 })
	parts := meanAndDeviation().FindStringSubmatch(cell)
	if _, isNumber := leadingNumber(cell); parts == nil && isNumber && !strings.Contains(cell, " ") {
		return cell, "" // a spreadsheet's 1.2E+03
	} else if parts == nil {
		return "", ""
	}
	mean = withoutThousandsCommas(parts[1])
	if _, ok := leadingNumber(strings.ReplaceAll(mean, " ", "")); !ok {
		return "", ""
	}
	return mean, parts[2]
}

func isFigure(cell string) bool {
	mean, _ := figureOf(cell)
	return mean != ""
}

func (s *scanner) readComparisonCells(c *comparison, t *table, cells []string, l line) bool {
	cells = t.fitted(cells)
	switch {
	case t.separator != '|' && len(cells) < 2:
		s.table = nil
		return false
	case strings.Join(cells, "") == "":
		return true
	case len(lo.Compact(cells)) == 1 && cells[0] != "" && c.speeds[0].at > 0 && !t.isCut(l):
		return false // a caption between rows
	case len(cells) > len(t.names) || len(cells) <= c.speeds[0].at || t.isCut(l) && l.unended:
		s.skip(l.number, "the row is cut short, or does not have its header's %d cells", len(t.names))
		return true
	}
	cells, _ = t.filledDown(append(cells, make([]string, len(t.names)-len(cells))...), slices.Index(c.keys, "test"), func(i int) bool { return c.keys[i] != "" && c.keys[i] != "note" })
	t.place = s.doc.within(t.place, otherProgram, false)
	c.block = cmp.Or(c.block, strings.Join(lo.Map(c.speeds, func(column speedColumn, _ int) string { return cells[column.at] }), " "))
	shared := c.conditionsOf(t, cells)
	if slices.ContainsFunc([]string{shared["test"], cells[0]}, func(name string) bool { return isSummaryRow(name) || derivedRow().MatchString(name) }) {
		s.passOver(l.number, "the row is derived from the others")
		return true
	}
	c.decimalCommas = c.decimalCommas || slices.ContainsFunc(c.speeds, func(column speedColumn) bool { return surelyDecimalComma().MatchString(cells[column.at]) })
	for _, column := range c.speeds {
		row, cell := maps.Clone(shared), cells[column.at]
		if c.decimalCommas {
			cell = threeDecimals().ReplaceAllString(cell, "$1.$2")
		}
		row["test"] = cmp.Or(column.test, row["test"])
		row["avg_ts"], row["stddev_ts"] = figureOf(cell)
		switch {
		case outcomes[strings.ToLower(cell)] != "":
			row["avg_ts"] = cell
		case isBlank(cell):
			continue
		case row["avg_ts"] == "" || strings.HasPrefix(cell, "~~"):
			s.passOver(l.number, "%s is %s, which is not a number", quoted(t.titles[column.at]), quoted(cell))
			continue
		}
		if r, ok := s.comparisonResult(row, column, l.number); ok {
			r.place, r.block, r.derivedIn = t.place, c.block, c
			s.emit(r)
		}
	}
	return true
}

var (
	surelyDecimalComma = pattern(`^\W*\d[\d.]*,\d\d?(?:\D|$)`)
	threeDecimals      = pattern(`^(\W*\d{1,3}),(\d{3}(?:[^\d.,]|$))`)
)

var derivedRow = pattern(`(?i)^(?:overall|geo(?:metric )?mean|mean|avg|speed[- ]?up|diff(?:erence)?|delta|change|gain|ratio|improvement)(?: \(.*\))?$|^[Δ%]`)

func (c *comparison) conditionsOf(t *table, cells []string) llamaRow {
	row := llamaRow{}
	for i, key := range c.keys {
		text := markdownEscape().ReplaceAllString(tidy(cells[i]), "$1")
		switch {
		case key == "" || key == "params" || text == "":
		case key == "model_size" && strings.Contains(t.titles[i], "GiB"):
			row[key] = text + " GiB"
		case key == "model_type" && strings.HasSuffix(strings.ToLower(text), ".gguf"):
			row["model_filename"] = text
		case key == "test":
			if parts := testTitle().FindStringSubmatch(text); parts != nil && parts[1] == text {
				text = testOf(parts)
			}
			row[key] = text
		case key == "gpu" && severalGPUs().MatchString(text):
			parts := severalGPUs().FindStringSubmatch(text)
			row["gpu_count"], row["gpu"] = parts[1], parts[2]
		case slices.Contains([]string{"n_prompt", "n_gen", "n_depth", "test_time", "runner"}, key):
			row["column."+key] = text
		default:
			row[key] = text
		}
	}
	// As in llama-bench's own table, a size tells apart the models of one description.
	if model, size := row["model_type"], row["model_size"]; len(c.sizes) < mostPrintedRows {
		if c.sizes[model] = cmp.Or(c.sizes[model], size); c.sizes[model] != size {
			row["size"] = size
		}
	}
	return row
}

// kernelMetrics are for the tables that compare-llama-bench.py makes of test-backend-ops.
var kernelMetrics = map[string]string{"tflops": "tflops", "gflops": "gflops", "us/run": BackendOpMetric, "µs/run": BackendOpMetric}

func (s *scanner) comparisonResult(row llamaRow, column speedColumn, line int) (result, bool) {
	test := cmp.Or(row.take("op"), row["test"])
	if parts := sideSetting().FindStringSubmatch(column.side); parts != nil && isPrintedName(keyOf(parts[1])) {
		row[cmp.Or(proseNames[keyOf(parts[1])], printedNames[keyOf(parts[1])], keyOf(parts[1]))], column.side = parts[2], ""
	}
	r, ok := s.llamaResult(row, llamaLog{}, formatComparison, line)
	if !ok {
		return r, false
	}
	if column.unit != "" {
		r.Metric, r.Conditions["runner"] = cmp.Or(kernelMetrics[column.unit], "gb_per_sec"), "backend-ops"
		r.Conditions.Set("test", test)
	} else if !testTitle().MatchString(test) && column.test == "" {
		delete(r.Conditions, "runner") // nothing shows that it was llama-bench
		r.Conditions.Set("test", test)
	}
	r.setSide(column.side)
	return r, true
}

// setSide makes a column's name its build. It may stand for a setting just as well, so it is a series of its own.
func (r *result) setSide(name string) {
	if name == "" {
		return
	}
	if other := r.Conditions["build"]; other != "" {
		r.Conditions["column.build"] = other
	}
	if r.Conditions["build"], r.Lane = name, name; commitHash().MatchString(name) {
		r.Conditions["commit"] = name
	}
}

// rawFigures are llama-bench's own results in a text, rounded as a summary of them may be.
type rawFigures map[rawFigure]bool

type rawFigure struct {
	test  string
	value float64
}

func (f rawFigures) add(r result) {
	if r.Value == nil || r.derivedIn != nil || r.format == formatReceipts || len(f) > mostPrintedRows || r.Conditions["runner"] != llamaBench && r.format != formatBenchy {
		return
	}
	tests := []string{strings.Clone(r.Conditions["test"]), ""} // or it would keep its whole line
	for _, scale := range []float64{1, 10, 100} {
		for _, test := range tests {
			f[rawFigure{test, math.Round(*r.Value*scale) / scale}] = true
		}
	}
}

// withoutSummaries leaves out each comparison that mostly repeats them, since one launch would count twice.
func (f rawFigures) withoutSummaries(s *scanner, results []result) []result {
	balance := map[*comparison]int{}
	for _, r := range results {
		if test := r.Conditions["test"]; r.derivedIn != nil && r.Value != nil {
			balance[r.derivedIn] += lo.Ternary(f[rawFigure{lo.Ternary(containsDigit(test), test, ""), *r.Value}], 1, -1)
		}
	}
	skipped := 0
	return slices.DeleteFunc(results, func(r result) bool {
		isSummary := balance[r.derivedIn] > 0
		if isSummary && r.line != skipped {
			skipped = r.line
			s.passOver(r.line, "the row sums up results that the file also has in full")
		}
		return isSummary
	})
}
