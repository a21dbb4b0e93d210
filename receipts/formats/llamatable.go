package formats

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// mostPrintedRows bounds the rows that wait for their table's footer.
const mostPrintedRows = 50_000

// printedNames are the short names that Markdown gives the columns, forks' too.
var printedNames = map[string]string{
	"model": "model_type", "size": "model_size", "backend": "backends", "t_s": "avg_ts",
	"ngl": "n_gpu_layers", "threads": "n_threads", "sm": "split_mode", "nkvo": "no_kv_offload", "fa": "flash_attn", "lm": "load_mode",
	"lzm": "lazy_mode", "embd": "embeddings", "nopo": "no_op_offload", "noh": "no_host", "dev": "devices", "ts": "tensor_split",
	"ot": "tensor_buft_overrides", "fitt": "fit_target", "fitc": "fit_min_ctx", "mmap": "use_mmap", "dio": "use_direct_io",
	"ncmoe": "n_cpu_moe", "mg": "main_gpu", "ctk": "type_k", "ctv": "type_v", "mmq": "mul_mat_q",
	"mla": "mla_attn", "amb": "attn_max_batch", "fmoe": "fused_moe", "rtr": "repack", "thp": "use_thp", "ger": "grouped_er",
}

// isPrintedName is false for both columns of a README's summary, "test" and "t/s".
func isPrintedName(name string) bool {
	return name != "t_s" && printedNames[name] != "" || receipts.LlamaBenchDefault(name) != ""
}

// isPrinted is true of llama-bench's own table, which has one column of speeds.
func (s *scanner) isPrinted(t *table) bool {
	speeds := lo.Filter(lo.Range(len(t.names)), func(i, _ int) bool { return strings.HasPrefix(t.names[i]+"_", "t_s_") })
	// Some forks, and people, give the column another name.
	if len(speeds) == 0 && t.has("model", "backend") {
		speeds = lo.Filter(lo.Range(len(t.names)), func(i, _ int) bool { return tokenRate().MatchString(t.titles[i]) })
	}
	if len(speeds) != 1 || !t.has("test") || t.has("label") || !slices.ContainsFunc(t.names, isPrintedName) {
		return false
	}
	if column, isSpeed, _ := speedColumnOf(t.titles[speeds[0]]); !isSpeed || column != (speedColumn{}) {
		return false
	}
	t.names[speeds[0]], t.row, t.program, s.sawLlamaHeader = "t_s", s.readPrintedCells, llamaBenchProgram, true
	return true
}

var (
	printedTest = pattern(`(?i)(?:^|[|\t,;])[\s*]*(?:pp|tg) ?\d+[\w@+* ]*[|\t,;]`)
	wholeRow    = pattern(`^\s*\|[^|]+\| *[\d.]+ [MG]iB *\| *[\d.]+ [MB] *\|.*\| *(?:pp|tg) ?\d+[\w@+ ]*\| *[\d.]+ \S+ [\d.]+ *\|\s*$`)
	// The ± comes through a Windows console in many forms, or not at all. An arrow or a dash is none of them.
	meanAndDeviation = pattern(`^(\d{1,3}(?: \d{3})+(?:[.,]\d+)?|\d[\d.,]*)` +
		`(?:\s*(?:\+/?-|\$?\\pm\$?|&plusmn;|[^\x00-\x7f\p{Pd}←-⇿➔-➿⟵-⟿]{1,6}\}?|\?+|\s)\s*(\d[\d.,]*|-?nan\S*|inf))?(?:\s*t/s)?(?:\s*\([^()]*\))?$`)
)

// A printedRow waits for the line that names its build.
type printedRow struct {
	cells  llamaRow
	format string
	line   int
	place  *place
}

// readHeaderless reads a row that grep has parted from its header. The columns between
// the backend and the test vary, so they are named by their place.
func (s *scanner) readHeaderless(l line) bool {
	if !strings.Contains(l.text, "iB") || len(l.text) > longestCondition || !wholeRow().MatchString(l.text) {
		return false
	}
	cells := splitPipes(l.text)
	t := &table{separator: '|', closed: true, line: l.number, row: s.readPrintedCells, program: llamaBenchProgram, names: []string{"model", "size", "params", "backend"}}
	if len(cells) < len(t.names)+2 || len(cells) > mostColumns {
		return false
	}
	for i := len(t.names); i < len(cells)-2; i++ {
		t.names = append(t.names, unnamedColumn(i))
	}
	t.names, t.headerless = append(t.names, "test", "t_s"), true
	if len(cells) > 6 {
		s.remark(l.number, "the rows have no header, so the settings are named by their place, as in %s", t.names[4])
	}
	s.openTable(t, l)
	return t.row(t, cells, l)
}

// neverNone are the columns in which a blank can only mean "as above".
var neverNone = []string{"model", "size", "params", "backend", "platform", "gpu", "cpu", "threads", "ngl", "quant", "type_k", "type_v"}

// filledDown gives a row the conditions that it leaves blank, from the row above, and reports whether an
// earlier row had the same. A blank may also mean "none", so elsewhere it is filled only in a column that
// the first row fills, and in a row that begins with a blank or changes nothing but its test.
func (t *table) filledDown(cells []string, test int, isCondition func(int) bool) (_ []string, repeats bool) {
	isDitto := func(cell string) bool { return cell == "" || cell == `"` || cell == "〃" || cell == "^" }
	conditions := func(cells []string) []string {
		return lo.Filter(cells, func(_ string, i int) bool { return isCondition(i) })
	}
	if t.first == nil {
		t.first, t.above = cells, cells
	}
	filled, goesOn, continues := slices.Clone(cells), true, isDitto(cells[0])
	for i, cell := range cells {
		switch {
		case !isCondition(i):
		case isDitto(cell) && slices.Contains(neverNone, t.names[i]):
			cells[i], filled[i] = t.above[i], t.above[i]
		case isDitto(cell) && t.first[i] != "":
			filled[i] = t.above[i]
		case i != test && cell != t.above[i]:
			goesOn = false
		}
	}
	if continues && t.names[0] == "model" || (goesOn || continues && t.first[0] != "") && !t.seen[strings.Join(conditions(filled), "|")] {
		cells = filled
	}
	t.above = cells
	return cells, t.repeats(conditions(cells))
}

// readPrintedCells reads a row of the Markdown table, which may have a log's lines among its rows.
func (s *scanner) readPrintedCells(t *table, cells []string, l line) bool {
	cells = t.fitted(cells)
	if at, extra := slices.Index(t.names, "ot"), len(cells)-len(t.names); at >= 0 && extra > 0 {
		// llama-bench does not escape the | of a pattern.
		cells = slices.Replace(cells, at, at+extra+1, strings.Join(cells[at:at+extra+1], "|"))
	}
	if len(cells) != len(t.names) || t.isCut(l) && l.unended {
		if t.headerless && !l.unended {
			return false
		}
		isRow := printedTest().MatchString(l.text) || l.unended && strings.HasPrefix(l.text, "|") && len(s.printed.rows) > 0
		if isRow && len(cells) > len(t.names) {
			s.skip(l.number, "the row has %d cells and its header %d", len(cells), len(t.names))
		} else if isRow {
			s.skip(l.number, "the row is cut short")
		}
		return isRow
	}
	if !containsDigit(t.cell(cells, "test")) || t.closed && !strings.Contains(l.text, " |") && !printedTest().MatchString(l.text) {
		return false
	}
	t.rows++
	test := slices.Index(t.names, "test")
	cells, repeats := t.filledDown(cells, test, func(i int) bool { return i <= test && t.names[i] != "t_s" })
	row := llamaRow{}
	for _, f := range t.fields(cells) {
		row[cmp.Or(printedNames[f.name], f.name)] = strings.ReplaceAll(f.text, `\_`, "_")
	}
	delete(row, "")
	rate := oddSpaces.Replace(row["avg_ts"])
	if parts := meanAndDeviation().FindStringSubmatch(rate); parts != nil {
		row["avg_ts"], row["stddev_ts"] = withoutThousandsCommas(parts[1]), cmp.Or(parts[2], row["stddev_ts"])
	} else if first, _, _ := strings.Cut(rate, " "); slices.Contains([]string{"nan", "-nan", "inf"}, first) {
		row["avg_ts"] = first
	} else if outcomes[strings.ToLower(rate)] == "" {
		s.skip(l.number, "t/s is %s, which is not a number", quoted(rate))
		return true
	}
	if params := strings.Fields(row.take("params")); len(params) == 2 {
		row["model_n_params"] = params[0] + map[string]string{"M": "e6", "B": "e9"}[params[1]]
	}

	p := &s.printed
	if !p.begun || p.below != nil && len(p.rows) > 0 {
		s.beginPrinted()
	}
	if len(p.rows) == 0 {
		p.log, p.below = s.doc.log, nil
	}
	t.place, p.breaks = s.doc.within(t.place, t.program, repeats, t.names...), s.doc.breaks
	if len(p.rows) == 0 && t.program == llamaBenchProgram {
		t.place = &place{slices.Concat(t.place.captions, p.log.features), t.place.command}
	}
	format := lo.Ternary(t.program == benchyProgram, formatBenchy, formatLlamaTable)
	if p.rows, p.waiting = append(p.rows, printedRow{row, format, l.number, t.place}), p.waiting+1; len(p.rows) > mostPrintedRows {
		s.fail(l.number, "a Markdown table may have %d rows; for more, have llama-bench write -o jsonl", mostPrintedRows)
	}
	return true
}

// readFailure makes a receipt of a launch that printed its header, an error, and no row.
func (s *scanner) readFailure() {
	failure := s.doc.log.failure
	if failure == "" || s.strict || s.hasLog {
		return
	}
	r := result{format: formatFailure, line: s.doc.log.failureLine, block: failure}
	r.Status, r.Reason, r.Conditions = receipts.Failed, failure, receipts.Conditions{"runner": llamaBench}
	if parts := failedOn().FindStringSubmatch(failure); parts != nil {
		r.readModel(llamaRow{"model_filename": parts[1]}, &s.models)
	}
	r.observe("tests_unknown", true)
	s.emit(r)
}

// withoutThousandsCommas reads 2,236 as a person meant it, since llama-bench prints two decimals.
func withoutThousandsCommas(number string) string {
	if strings.Contains(number, ".") {
		return number
	}
	return withoutThousands(number)
}

// tellSizesApart gives the condition size to models that share a description, as
// all the mixes of Q4_K do. A model_size that changes is still one series.
func (s *scanner) tellSizesApart(rows []llamaRow) {
	sizes, several := map[string]string{}, map[string]bool{}
	for _, row := range rows {
		model := row["model_type"]
		sizes[model] = cmp.Or(sizes[model], row["model_size"])
		several[model] = several[model] || sizes[model] != row["model_size"]
	}
	if s.sizes == nil || len(s.sizes) > mostPrintedRows {
		s.sizes = map[string]string{}
	}
	for _, row := range rows {
		model, size := row["model_type"], row["model_size"]
		if _, known := s.sizes[model]; !known && several[model] {
			s.sizes[model] = ""
		} else if !known {
			s.sizes[model] = size
		}
		if s.sizes[model] != size {
			row["size"] = size
		}
	}
}

// addCommands gives the rows what their commands say. A command that names one model is
// not the one that measured several, and one above several tables holds only for its own model.
func (s *scanner) addCommands(rows []printedRow) {
	modelOf := func(row printedRow) string { return row.cells["model_type"] + " " + row.cells["model_size"] }
	var unnamed []llamaRow
	for _, own := range lo.PartitionBy(rows, func(row printedRow) *command { return row.place.command }) {
		told := own[0].place.settings()
		if c := own[0].place.command; c != nil {
			isLater := c.model != ""
			c.model = cmp.Or(c.model, modelOf(own[0]))
			if (isLater || told["model_filename"] != "") && slices.ContainsFunc(own, func(row printedRow) bool { return modelOf(row) != c.model }) {
				told = nil
			}
		}
		for _, row := range own {
			for key, value := range told {
				row.cells[key] = cmp.Or(row.cells[key], value)
			}
			if told["model_filename"] == "" {
				unnamed = append(unnamed, row.cells)
			}
		}
	}
	s.tellSizesApart(unnamed)
}

// emitPrinted reads a table's rows. build is a match of buildLine, or nil.
func (s *scanner) emitPrinted(t printedTable, build []string) {
	s.addCommands(t.rows)
	run := &benchyRun{cached: slices.ContainsFunc(t.rows, func(row printedRow) bool { return strings.HasPrefix(row.cells["test"], "ctx_") })}
	block := ""
	for i, row := range t.rows {
		var r result
		var ok bool
		if row.format == formatBenchy {
			r, ok = s.benchyResult(row.cells, run, row.line)
		} else {
			if build != nil {
				row.cells["build_commit"], row.cells["build_number"] = build[1], build[2]
			}
			r, ok = s.llamaResult(row.cells, t.log, row.format, row.line)
		}
		if !ok {
			return
		}
		if deviation, known := r.Observations["stddev_ts"].(float64); i == 0 && r.Value != nil {
			block = strconv.FormatFloat(*r.Value, 'g', -1, 64)
			if known {
				block += " " + strconv.FormatFloat(deviation, 'g', -1, 64)
			}
		}
		r.block, r.place = block, row.place
		s.emit(r)
	}
}
