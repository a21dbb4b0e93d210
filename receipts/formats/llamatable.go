package formats

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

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

// isComparison is true of a table with several columns of speeds, as pull requests have.
func (s *scanner) isComparison(t *table) bool {
	speeds := slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return !strings.HasPrefix(name+"_", "t_s_") })
	if !t.has("test") || t.has("label") || len(speeds) < 2 || t.has("ttfr_ms") {
		return false
	}
	t.row, t.names = s.skipComparison, nil
	return true
}

func (s *scanner) isPrinted(t *table) bool {
	if !t.has("t_s", "test") || t.has("label") || !slices.ContainsFunc(t.names, isPrintedName) {
		return false
	}
	t.row, s.sawLlamaHeader = s.readPrintedCells, true
	return true
}

// skipComparison does not guess what sets the columns apart.
func (s *scanner) skipComparison(_ *table, _ []string, l line) bool {
	isRow := printedTest().MatchString(l.text)
	if isRow {
		s.skip(l.number, "the row compares several results; import llama-bench's own output for each side")
	}
	return isRow
}

var (
	printedTest = pattern(`(?i)(?:^|[|\t,;])[\s*]*(?:pp|tg) ?\d+[\w@+* ]*[|\t,;]`)
	printedRow  = pattern(`\|\s*(?:pp|tg) ?\d+[\w@+* ]*\|\s*[\d.]+ ± [\d.]+\s*\|`)
	// The ± comes through a Windows console in many forms, or not at all. An arrow or a dash is none of them.
	meanAndDeviation = pattern(`^(\d{1,3}(?: \d{3})+(?:[.,]\d+)?|\d[\d.,]*)` +
		`(?:\s*(?:\+/?-|\$?\\pm\$?|&plusmn;|[^\x00-\x7f\p{Pd}←-⇿➔-➿⟵-⟿]{1,6}\}?|\?+|\s)\s*(\d[\d.,]*|-?nan\S*|inf))?(?:\s*t/s)?(?:\s*\([^()]*\))?$`)
	buildFooter = pattern(`^[\s|*` + "`" + `]*build: ([0-9a-f]{6,}|unknown) \((\d+)\)`)
)

// printedRows wait for the footer that names their build.
type printedRows struct {
	rows  []llamaRow
	lines []int
	// log is what was known when the table began.
	log     llamaLog
	section string
}

// readPrintedCells reads a row of the Markdown table, which may have a log's lines among its rows.
func (s *scanner) readPrintedCells(t *table, cells []string, l line) bool {
	cells = t.fitted(cells)
	if at, extra := slices.Index(t.names, "ot"), len(cells)-len(t.names); at >= 0 && extra > 0 {
		// llama-bench does not escape the | of a pattern.
		cells = slices.Replace(cells, at, at+extra+1, strings.Join(cells[at:at+extra+1], "|"))
	}
	if len(cells) != len(t.names) || t.isCut(l) && l.unended {
		isRow := printedTest().MatchString(l.text) || l.unended && strings.HasPrefix(l.text, "|") && len(s.printed.rows) > 0
		if isRow && len(cells) > len(t.names) {
			s.skip(l.number, "the row has %d cells and its header %d", len(cells), len(t.names))
		} else if isRow {
			s.skip(l.number, "the row is cut short")
		}
		return isRow
	}
	row := llamaRow{}
	for _, f := range t.fields(cells) {
		row[cmp.Or(printedNames[f.name], f.name)] = strings.ReplaceAll(f.text, `\_`, "_")
	}
	delete(row, "")
	if !containsDigit(row["test"]) || t.closed && !strings.Contains(l.text, " |") && !printedTest().MatchString(l.text) {
		return false
	}
	t.rows++
	rate := oddSpaces.Replace(row["avg_ts"])
	if parts := meanAndDeviation().FindStringSubmatch(rate); parts != nil {
		row["avg_ts"], row["stddev_ts"] = withoutThousandsCommas(parts[1]), parts[2]
	} else if first, _, _ := strings.Cut(rate, " "); slices.Contains([]string{"nan", "-nan", "inf"}, first) {
		row["avg_ts"] = first
	} else if outcomes[strings.ToLower(rate)] == "" {
		s.skip(l.number, "t/s is %s, which is not a number", quoted(rate))
		return true
	}
	if t.has("ttfr_ms") {
		row["runner"] = "llama-benchy" // it times a server, and prints a table of the same shape
	}
	if params := strings.Fields(row.take("params")); len(params) == 2 {
		row["model_n_params"] = params[0] + map[string]string{"M": "e6", "B": "e9"}[params[1]]
	}

	if len(s.printed.rows) == 0 {
		s.printed.log, s.printed.section = s.log, t.section
	}
	s.printed.rows, s.printed.lines = append(s.printed.rows, row), append(s.printed.lines, l.number)
	if len(s.printed.rows) > mostPrintedRows {
		s.fail(l.number, "a Markdown table may have %d rows; for more, have llama-bench write -o jsonl", mostPrintedRows)
	}
	return true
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

// flushPrinted ends a table. footer is the match of buildFooter, if it had one.
func (s *scanner) flushPrinted(footer []string) {
	p := s.printed
	if s.printed = (printedRows{}); len(p.rows) == 0 {
		return
	}
	// A command that names one model is not the one that measured several.
	first := p.rows[0]
	told := p.log.settings
	if p.log.commands != 1 || told["model_filename"] != "" && slices.ContainsFunc(p.rows, func(row llamaRow) bool {
		return row["model_type"] != first["model_type"] || row["model_size"] != first["model_size"]
	}) {
		told = nil
	}
	if told["model_filename"] == "" {
		s.tellSizesApart(p.rows)
	}
	block := ""
	for i, row := range p.rows {
		for key, value := range told {
			row[key] = cmp.Or(row[key], value)
		}
		if footer != nil {
			row["build_commit"], row["build_number"] = footer[1], footer[2]
		}
		r, ok := s.llamaResult(row, p.log, formatLlamaTable, p.lines[i])
		if !ok {
			return
		}
		if deviation, known := r.Observations["stddev_ts"].(float64); i == 0 && r.Value != nil {
			block = strconv.FormatFloat(*r.Value, 'g', -1, 64)
			if known {
				block += " " + strconv.FormatFloat(deviation, 'g', -1, 64)
			}
		}
		r.block, r.section = block, p.section
		s.emit(r)
	}
	s.log.spend(p.log)
}
