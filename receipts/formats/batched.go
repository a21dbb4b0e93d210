package formats

import (
	"cmp"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

// batchedNames are the names that JSONL gives the table's columns.
var batchedNames = map[string]string{
	"b": "pl", "t_pp_s": "t_pp", "s_pp_t_s": "speed_pp", "t_tg_s": "t_tg", "s_tg_t_s": "speed_tg", "t_s": "t", "s_t_s": "speed",
}

var batchedSetting = pattern(`(\w+) = (-?[\w.]+)`)

// batchedOutput is what llama-batched-bench has printed so far.
type batchedOutput struct {
	// settings are of the line above a table, which takes them with its first row.
	settings, ofTable llamaRow
	block             string
}

func (s *scanner) readBatchedSettings(text string) {
	s.batched.settings = llamaRow{"model_filename": s.doc.log.model}
	s.doc.log.model = ""
	for _, parts := range batchedSetting().FindAllStringSubmatch(text, mostConditions) {
		s.batched.settings[keyOf(parts[1])] = parts[2]
	}
}

func (s *scanner) isBatched(t *table) bool {
	if !t.has("pp", "tg", "s_pp_t_s", "s_tg_t_s") {
		return false
	}
	t.row, t.program = s.readBatchedCells, batchedProgram
	s.hint, s.hintLine = "llama-batched-bench or llama-sweep-bench printed its header and no rows, as when it fails before its first test", t.line
	return true
}

func (s *scanner) readBatchedCells(t *table, cells []string, l line) bool {
	cells = t.fitted(cells)
	if _, err := strconv.Atoi(cells[0]); err != nil || t.closed && !strings.HasPrefix(strings.TrimSpace(l.text), "|") {
		return false
	}
	if len(cells) != len(t.names) || t.isCut(l) && l.unended {
		s.skip(l.number, "the row is cut short, or does not have its header's %d cells", len(t.names))
		return true
	}
	b := &s.batched
	before := t.place
	t.place = s.doc.within(t.place, batchedProgram, t.repeats(cells[:3]))
	if t.rows++; t.rows == 1 {
		b.block = strings.Join(cells, " ")
	}
	if t.rows == 1 || t.place != before {
		if t.rows == 1 || b.settings != nil {
			b.ofTable, b.settings = b.settings, nil
		}
		t.place.captions = append(t.place.captions, s.doc.log.captions()...)
		s.doc.log.spend(s.doc.log)
	}
	row := llamaRow{}
	maps.Copy(row, t.place.settings())
	for key, value := range b.ofTable {
		row[key] = cmp.Or(value, row[key])
	}
	for _, f := range t.fields(cells) {
		row[cmp.Or(batchedNames[f.name], f.name)] = f.text
	}
	s.readBatchedRow(row, result{line: l.number, block: b.block, place: t.place})
	return true
}

func (s *scanner) readBatchedObject(n node) bool {
	if !n.has("speed_pp") || !n.has("speed_tg") {
		return false
	}
	row := llamaRow{}
	for _, m := range n.members {
		row[keyOf(m.name)] = textOf(m.value)
	}
	s.readBatchedRow(row, result{line: n.line()})
	return true
}

// readBatchedRow makes a receipt of each phase. Their sum follows from the two.
func (s *scanner) readBatchedRow(row llamaRow, place result) {
	conditions := receipts.Conditions{"runner": "llama-batched-bench", "test": "pp" + row.take("pp") + "+tg" + row.take("tg")}
	if batch, cells := row.take("pl"), row.take("n_kv"); batch != "" {
		conditions["batch"] = batch
	} else {
		// ik_llama.cpp's variant has one sequence, and N_KV is its depth.
		conditions["runner"] = "llama-sweep-bench"
		conditions.Set("kv_len", cells)
	}
	model, quant := s.models.split(row.take("model_filename"))
	conditions.Set("model", model)
	conditions.Set("quant", quant)
	rates := map[string]string{"pp": row.take("speed_pp"), "tg": row.take("speed_tg")}
	total, hasTotal := printedNumber(row.take("speed"))
	for _, name := range []string{"t_pp", "t_tg", "t", ""} {
		delete(row, name)
	}
	for key, value := range row {
		if measuredColumn().MatchString(key) {
			continue
		}
		if key == "flash_attn" || strings.HasPrefix(key, "is_") {
			value = asSwitch(value)
		}
		conditions.Set(conditionKey(key), value)
	}
	for _, phase := range []string{"pp", "tg"} {
		r := place
		r.format = formatBatched
		r.Metric, r.Better, r.Conditions = phase+"_"+receipts.TokensPerSecond, receipts.Higher, conditions.With()
		value, ok := printedNumber(rates[phase])
		switch {
		case !ok && !isBlank(strings.TrimPrefix(rates[phase], "-")):
			s.fail(r.line, "the %s speed is %s, which is not a number", phase, quoted(rates[phase]))
		case !ok || !(value > 0) || math.IsInf(value, 0):
			continue // the phase had no tokens
		}
		if r.Value = &value; hasTotal && total > 0 && !math.IsInf(total, 0) {
			r.observe("total_tok_per_sec", total)
		}
		s.emit(r)
	}
}
