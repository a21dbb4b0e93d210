package formats

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

// handSample is how many rows are looked at to learn how a file writes numbers and dates.
const handSample = 10_000

// peakMemMB is a column that is read as peak_mem_gb.
const peakMemMB = "peak_mem_mb"

// figureColumns hold numbers as people type them.
var figureColumns = []string{receipts.TokensPerSecond, "value", "mfu_percent", "peak_mem_gb", peakMemMB}

// handAliases are the other names that people give the columns.
var handAliases = func() map[string]string {
	aliases := map[string]string{}
	for name, others := range map[string]string{
		"tok_per_sec": "tok_s tok_sec toks_s t_s tps tok_per_s tok-per-sec tokpersec tokens_s tokens_sec tokens_per_sec tokens_per_second throughput_tok_s",
		"mfu_percent": "mfu mfu_pct mfu-percent mfupercent",
		"peak_mem_gb": "peak_mem peak_mem_gib peak_memory peak_memory_gb peak_memory_gib peak_vram_gb peak-mem-gb peakmemgb",
		peakMemMB:     "peak_mem_mib peak_memory_mb peak_memory_mib peak_vram_mb peak_vram_mib",
		"measured_at": "date datum timestamp measured measured-at measuredat",
		"condition":   "conditions",
		"note":        "notes comment comments",
		"label":       "name",
	} {
		for other := range strings.FieldsSeq(others) {
			aliases[other] = name
		}
	}
	return aliases
}()

// withUsualNames renames the aliases, unless the usual name is there too.
func withUsualNames(names []string) []string {
	usual := slices.Clone(names)
	for i, name := range names {
		if alias := handAliases[name]; alias != "" && !slices.Contains(usual, alias) {
			usual[i] = alias
		}
	}
	return usual
}

// isHandKept reports whether a header is that of a table of results, and gives
// its columns their usual names. A README's summary of its llama-bench tables
// must not be one, so an alias of tok_per_sec counts only beside a label.
func (s *scanner) isHandKept(t *table) bool {
	usual := &table{names: withUsualNames(t.names)}
	labelled := t.has("label") || t.separator != '|' && usual.has("label")
	hasFigures := t.has(receipts.TokensPerSecond) || labelled && usual.has(receipts.TokensPerSecond) || t.has("label", "metric", "value")
	switch {
	case !hasFigures:
		return false
	case s.table != nil && s.table.handKept && !labelled && !slices.Equal(usual.names, s.table.names):
		return false // a row that names its metric
	case t.separator != '|' && strings.Contains(strings.Join(t.titles, ""), "`"):
		return false // a sentence about the columns
	}
	t.names, t.row, t.handKept = usual.names, s.readHandCells, true
	return true
}

type handRow struct {
	fields []field
	line   int
	place  *place
}

// handRows wait until the file has shown how it writes numbers and dates.
type handRows struct {
	waiting []handRow
	bytes   int
	// decimals and orders hold each way that a cell has proved.
	decimals map[byte]bool
	orders   map[DateOrder]bool
	// semicolons suggest decimal commas, and do not prove them.
	semicolons bool
}

var (
	unitsRow   = pattern(`[(\[%]|/s\b`)
	scaledUnit = pattern(`(?i)\b(?:[km]|[km]tok\w*|thousands?|millions?|[kmt]i?b)\b`)
	// afterThousands is what follows the comma of 1,234.
	afterThousands = pattern(`^\d{3}(?:\.\d+)?$`)
)

// splitNumber returns a figure such as 1,234 that lacks its quotes, and so has
// run into a next cell where it makes no sense. The row may still fit its header.
func splitNumber(t *table, cells []string, l line) string {
	at := slices.Index(t.names, receipts.TokensPerSecond)
	if t.separator != ',' || at < 0 || at+1 >= len(cells) || len(cells[at]) > 3 || !isDigits(cells[at]) || !afterThousands().MatchString(cells[at+1]) {
		return ""
	}
	number := cells[at] + "," + cells[at+1]
	if strings.Contains(l.text, number) && (cells[at+1][0] == '0' || slices.Contains([]string{"mfu_percent", "condition", "note"}, t.names[at+1])) {
		return number
	}
	return ""
}

// namesUnits is true of a row with a bare unit, such as GB, where a figure belongs.
func namesUnits(fields []field) bool {
	return slices.ContainsFunc(fields, func(f field) bool {
		_, isMemory := memory.factors[strings.ToLower(f.text)]
		return slices.Contains(figureColumns, f.name) && f.text != "" && (isMemory || scaledUnit().MatchString(f.text))
	})
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func (s *scanner) readHandCells(t *table, cells []string, l line) bool {
	cells = t.fitted(cells)
	short := len(cells) < len(t.names)
	switch {
	case strings.Join(cells, "") == "", len(cells) != len(t.names) && strings.HasPrefix(l.text, "#"):
		return true
	case t.rows == 0 && len(cells) != len(t.names) && !t.has("label"):
		s.table = nil // the header was a sentence
		return false
	case len(cells) > len(t.names) && t.separator == '|':
		s.fail(l.number, `the row has %d cells and the header %d; write a | inside a cell as \|`, len(cells), len(t.names))
	case len(cells) > len(t.names):
		s.fail(l.number, "the row has %d cells and the header %d; put a cell that holds a %q in double quotes", len(cells), len(t.names), t.separator)
	case splitNumber(t, cells, l) != "":
		s.fail(l.number, "%s is two cells; if it is one number, put it in double quotes, and else put the second cell in them", splitNumber(t, cells, l))
	case short && l.unended && (t.isCut(l) || !t.closed && t.rows > 0 && !t.ragged && slices.Contains(figureColumns, t.names[len(cells)-1]) && cells[len(cells)-1] != ""):
		s.skip(l.number, "the row is cut short; if it is whole, end it with a line break")
		return true
	}
	t.ragged = t.ragged || short
	if t.rows++; t.rows == 1 && !containsDigit(l.text) && (unitsRow().MatchString(l.text) || namesUnits(t.fields(cells))) {
		for _, f := range t.fields(cells) {
			if slices.Contains(figureColumns, f.name) && f.name != peakMemMB && scaledUnit().MatchString(f.text) {
				s.fail(l.number, "the unit of %s is %s; write it in each cell, as in 295K or 512 MB, and delete this row", f.name, quoted(f.text))
			}
		}
		s.skip(l.number, "the row gives units and no figures")
		return true
	}
	// Before its cells are read: the word may stand in the column of dates.
	if first := cells[0]; isSummaryRow(first) && !t.has("id", "run") && (t.names[0] == "measured_at" || !t.has("label") || t.cell(cells, "label") == "") {
		s.skip(l.number, "the row %s is derived from the others", quoted(first))
		return true
	}
	s.hand.semicolons = s.hand.semicolons || t.separator == ';'
	fields := t.fields(cells)
	for i := range fields {
		if fields[i].name == "" && (i > 0 || !isDigits(fields[i].text)) { // and not a data frame's row number
			fields[i].name = unnamedColumn(i)
		}
		if t.separator == '|' {
			fields[i].text = markdownEscape().ReplaceAllString(fields[i].text, "$1")
		}
	}
	s.addHandRow(handRow{fields, l.number, t.place})
	return true
}

// readHandObject reports whether an object is a row of a hand-kept table.
func (s *scanner) readHandObject(members []member, around []field, line int) bool {
	if len(members) > mostColumns {
		return false
	}
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = columnKey(m.name, i)
	}
	usual := withUsualNames(names)
	at := slices.Index(usual, receipts.TokensPerSecond)
	if at < 0 || names[at] != usual[at] && !slices.Contains(names, "label") {
		// A row that has no figure yet is counted, not overlooked.
		if at >= 0 || !slices.Contains(names, "label") || s.hand.decimals == nil {
			return false
		}
	} else if members[at].value.Type == gjson.JSON {
		s.fail(line, "tok_per_sec is a JSON %s; write an object for each row, with one number in it", typeOf(members[at].value))
	}
	var fields []field
	for i, m := range members {
		if usual[i] == "condition" && m.value.IsObject() {
			for _, inner := range membersOf(m.value) {
				fields = append(fields, field{name: conditionKey(keyOf(inner.name)), text: textOf(inner.value)})
			}
			continue
		}
		f := m.field()
		f.name = usual[i]
		fields = append(fields, f)
	}
	if last := len(around) - 1; last >= 0 && around[last].exact && !slices.Contains(usual, "label") {
		fields = append(fields, field{name: "label", text: around[last].text})
	}
	s.addHandRow(handRow{fields: inherited(fields, around), line: line})
	return true
}

func (s *scanner) addHandRow(row handRow) {
	h := &s.hand
	if h.decimals == nil {
		h.decimals, h.orders = map[byte]bool{}, map[DateOrder]bool{}
	}
	for _, f := range row.fields {
		h.bytes += len(f.text)
		switch {
		case slices.Contains(figureColumns, f.name):
			if t, ok := parseTyped(f.text); ok && !f.exact && t.shows() != 0 {
				h.decimals[t.shows()] = true
			}
		case f.name == "measured_at":
			if order := orderShown(f.text); order != 0 {
				h.orders[order] = true
			}
		}
	}
	if h.waiting = append(h.waiting, row); len(h.waiting) == handSample || h.bytes > longestValue {
		s.flushHand()
	}
}

func (s *scanner) flushHand() {
	h := &s.hand
	if len(h.waiting) == 0 {
		return
	}
	decimal, order := s.options.Decimal, s.options.Dates
	switch {
	case decimal != 0, h.decimals['.'] && h.decimals[',']:
	case h.decimals[',']:
		decimal = ','
	case h.decimals['.'] || !h.semicolons:
		decimal = '.'
	}
	for shown := range h.orders {
		if order == 0 && len(h.orders) == 1 {
			order = shown
		}
	}
	for _, row := range h.waiting {
		if s.err == nil {
			s.readHandRow(row, decimal, order)
		}
	}
	h.waiting, h.bytes = h.waiting[:0], 0
}

// outcomes are the words that stand in a table for a number that was never had.
var outcomes = map[string]receipts.Status{
	"oom": receipts.Failed, "out of memory": receipts.Failed, "fail": receipts.Failed, "failed": receipts.Failed, "error": receipts.Failed,
	"crash": receipts.Failed, "crashed": receipts.Failed, "dnf": receipts.Failed, "segfault": receipts.Failed,
	"timeout": receipts.Timeout, "timed out": receipts.Timeout, "skipped": receipts.Skipped, "invalid": receipts.Invalid,
}

var successes = []string{"ok", "success", "succeeded", "pass", "passed", "done", "complete", "completed"}

// outcomeOf reads a figure or a status such as "OOM" or "failed (NaN at step 9)".
func outcomeOf(f field) receipts.Status {
	if f.name != "status" && !slices.Contains(figureColumns, f.name) {
		return ""
	}
	word := strings.ToLower(f.text)
	if end := strings.IndexAny(word, "(:,;!"); end >= 0 {
		word = strings.TrimSpace(word[:end])
	}
	return outcomes[word]
}

func (s *scanner) readHandRow(row handRow, decimal byte, order DateOrder) {
	has := func(name string) bool {
		return slices.ContainsFunc(row.fields, func(f field) bool { return f.name == name })
	}
	// benchd's own CSV names a receipt's every field.
	own := has("id") && has("run") && has("metric") && has("better")
	valueColumn := "value"
	if has(receipts.TokensPerSecond) {
		valueColumn = receipts.TokensPerSecond
	}
	r := result{format: formatHandKept, line: row.line, place: row.place}
	r.Conditions = receipts.Conditions{}
	for _, f := range row.fields {
		if own {
			f.text = unguarded(f.text)
		} else {
			f.text = tidy(f.text)
		}
		var err error
		switch outcome := outcomeOf(f); {
		case f.text == "", f.name == "":
		case f.name == valueColumn && outcome != "":
			r.Status, r.Reason = outcome, cmp.Or(r.Reason, f.text)
		case f.name == valueColumn && strings.HasPrefix(f.text, "~~"):
			s.skip(row.line, "the figure is struck out")
			return
		case f.name == valueColumn:
			if r.Value, err = rate.read(f, decimal); f.name != "value" && r.Value != nil && *r.Value < 0 {
				err = fmt.Errorf("%s is %s, which is below zero; write the speed itself, and not a difference", f.name, quoted(f.text))
			}
		case f.name != "value" && f.name != "status" && outcome != "":
		case f.name == peakMemMB && !own && !has("peak_mem_gb"):
			r.PeakMemGB, err = megabytes.read(f, decimal)
		case f.name == "peak_mem_gb":
			r.PeakMemGB, err = memory.read(f, decimal)
		case f.name == "mfu_percent":
			r.MFUPercent, err = percentage.read(f, decimal)
		case f.name == "measured_at":
			r.MeasuredAt, err = parseDate(f.text, order)
		case f.name == "status" && outcome != "":
			if r.Status = outcome; !strings.EqualFold(f.text, string(outcome)) {
				r.Reason = cmp.Or(r.Reason, f.text)
			}
		case f.name == "status" && slices.Contains(successes, strings.ToLower(f.text)):
		case f.name == "metric" && valueColumn == "value":
			r.Metric = f.text
		case own:
			err = r.setOwnColumn(f)
		default:
			r.setColumn(f, decimal)
		}
		if err != nil {
			s.fail(row.line, "%s", err)
			return
		}
	}
	if !own {
		r.Lane = r.Label
	}
	switch {
	case r.Value == nil && r.Status == "":
		s.skip(row.line, "the row %s has no %s", quoted(r.Label), receipts.TokensPerSecond)
	case !own && isSummaryRow(r.Label):
		s.skip(row.line, "the row %s is derived from the others", quoted(r.Label))
	default:
		s.emit(r)
	}
}

func isSummaryRow(label string) bool {
	return slices.Contains([]string{"total", "grand total", "average"}, strings.ToLower(label))
}

// tidy undoes what copying from a page, or a fixed-width export, does to a text.
func tidy(text string) string {
	return strings.TrimSpace(strings.TrimRight(strings.ReplaceAll(text, "\u00a0", " "), "\x00"))
}

func (r *result) setColumn(f field, decimal byte) {
	switch f.name {
	case "label":
		r.Label = f.text
	case "note":
		r.Note = f.text
	case "reason":
		r.Reason = f.text
	case "run":
		r.Run = f.text
	case "better":
		r.Better = receipts.Direction(strings.ToLower(f.text))
	case "id":
		r.observe("row_id", f.text)
	case "round":
		if round, err := strconv.ParseInt(f.text, 10, 32); err == nil {
			r.Round = new(int(round))
			return
		}
		fallthrough
	default:
		// A spreadsheet that writes decimal commas writes them in these columns too.
		if before, after, ok := strings.Cut(f.text, ","); ok && decimal == ',' && before != "" && after != "" && strings.Trim(before+after, "0123456789") == "" {
			f.text = before + "." + after
		}
		if f.name == "flash_attn" {
			f.text = LlamaBenchSetting(f.name, f.text)
		}
		r.Conditions[conditionKey(f.name)] = f.text
	}
}

func (r *result) setOwnColumn(f field) error {
	switch f.name {
	case "id":
		r.ID = f.text
	case "lane":
		r.Lane = f.text
	case "retracted":
		r.Retracted = f.text
	case "warnings":
		r.Warnings = []string{f.text}
	case "observations":
		if err := json.Unmarshal([]byte(f.text), &r.Observations); err != nil {
			return fmt.Errorf("observations is not a JSON object: %w", err)
		}
	case "samples":
		for text := range strings.FieldsSeq(f.text) {
			sample, ok := printedNumber(text)
			if !ok {
				return fmt.Errorf("the sample %s is not a number", quoted(text))
			}
			r.Samples = append(r.Samples, sample)
		}
	default:
		if key, ok := strings.CutPrefix(f.name, "conditions."); ok {
			r.Conditions[key] = f.text
		} else {
			r.setColumn(f, '.')
		}
	}
	return nil
}

// unguarded takes off the apostrophe that keeps a spreadsheet from running a cell.
func unguarded(text string) string {
	if rest := strings.TrimSpace(strings.TrimPrefix(text, "'")); strings.HasPrefix(text, "'") && rest != "" && strings.ContainsRune("=+-@", rune(rest[0])) {
		return text[1:]
	}
	return text
}
