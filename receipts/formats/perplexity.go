package formats

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

const formatPerplexity = "llama-perplexity"

var (
	lossStart  = pattern(`(?:calculating perplexity|computing) over (\d+) chunks(?:, n_ctx=(\d+))?`)
	lossFigure = pattern(`(Final estimate: PPL(?: over (\d+) chunks for n_ctx=(\d+))? =|Mean PPL\((?:Q|base)\) *:|Mean +KLD *:|Same top p *:)\s*(\S+)(?:\s+\S+\s+([\d.]+))?`)
	logStamp   = pattern(`^[\d.]+ I |^\s*[-*]\s`)
	// The headings and the other statistics, which are no captions.
	lossChatter = pattern(`^=+ .* statistics =+$|(?:KLD|Δp|PPL\(\w+\)\)*) *:|^chunk +PPL|^ *\d+ +[\d.]+ +±`)
)

// lossOutput is what one run of llama-perplexity has printed so far.
type lossOutput struct {
	place    *place
	settings llamaRow
	// figures are observations, and waiting is a result that more of them may follow.
	figures map[string]any
	waiting *result
	// results counts through the whole text.
	results int
}

// readLoss reads a log of llama-perplexity: its final estimate, or else its mean KL divergence. The chunks' figures are running means.
func (s *scanner) readLoss(l line) bool {
	text, o := l.text, &s.loss
	if len(text) > longestCondition {
		return false
	}
	if strings.Contains(text, " chunks") && lossStart().MatchString(text) {
		parts := lossStart().FindStringSubmatch(text)
		s.beginLoss()
		o.settings["chunks"], o.settings["n_ctx"] = parts[1], parts[2]
		return true
	}
	if !strings.Contains(text, "PPL") && !strings.Contains(text, "KLD") && !strings.Contains(text, "Same top") && o.place == nil {
		return false
	}
	parts := lossFigure().FindStringSubmatch(text)
	if parts == nil {
		return lossChatter().MatchString(text)
	}
	name := parts[1]
	if o.place == nil || o.waiting != nil && !strings.HasPrefix(name, "Same") {
		s.beginLoss()
	}
	value, isNumber := leadingNumber(parts[4])
	if strings.HasPrefix(name, "Final") || strings.Contains(name, "KLD") {
		// People note on the line what it is of. And a loss has no noise, so two figures are two experiments.
		o.results++
		note := newCaption(logStamp().ReplaceAllString(strings.Replace(text, parts[0], "", 1), ""), plain)
		o.place.captions = append(o.place.captions, note, caption{text: "result " + strconv.Itoa(o.results), gist: parts[4], style: aside})
	}
	switch {
	case l.unended && parts[5] == "":
		s.passOver(l.number, "the line is cut short")
	case strings.HasPrefix(name, "Final"):
		o.settings["chunks"], o.settings["n_ctx"] = cmp.Or(parts[2], o.settings["chunks"]), cmp.Or(parts[3], o.settings["n_ctx"])
		o.waiting = s.lossResult(receipts.Perplexity, parts, l.number)
		s.endLoss()
	case strings.Contains(name, "KLD"):
		o.waiting = s.lossResult(receipts.KLDivergence, parts, l.number)
	case isNumber:
		o.figures[map[byte]string{'Q': receipts.Perplexity, 'b': "base_perplexity", 'p': "same_top_percent"}[name[len("Mean PPL(")]]] = value
	}
	if strings.HasPrefix(name, "Same") {
		s.endLoss()
	}
	return true
}

func (s *scanner) beginLoss() {
	s.endLoss()
	o := &s.loss
	o.place, o.settings, o.figures = s.doc.open(perplexityProgram), llamaRow{}, map[string]any{}
	o.place.captions = append(o.place.captions, s.doc.log.captions()...)
	maps.Copy(o.settings, o.place.settings())
	o.settings["model_filename"], o.settings["commit"] = cmp.Or(s.doc.log.model, o.settings["model_filename"]), s.doc.log.build
	s.doc.log = llamaLog{starts: s.doc.log.starts}
}

func (s *scanner) lossResult(metric string, parts []string, line int) *result {
	o := &s.loss
	r := &result{format: formatPerplexity, line: line, place: o.place, block: parts[5]}
	r.Metric, r.Better, r.Conditions = metric, receipts.Lower, receipts.Conditions{"runner": formatPerplexity, "test": "loss"}
	r.readModel(o.settings, &s.models)
	for key, value := range o.settings {
		// Without --kl-divergence, the reference is what the run writes.
		if key != "reference" || metric == receipts.KLDivergence {
			r.Conditions.Set(key, value)
		}
	}
	if value, ok := leadingNumber(parts[4]); ok {
		r.Value = &value
	} else {
		r.Status, r.Reason = receipts.Invalid, "it reported "+parts[4]
	}
	if deviation, ok := leadingNumber(parts[5]); ok {
		o.figures["standard_error"] = deviation
	}
	if r.Conditions["text"] == "" && r.Conditions["reference"] == "" {
		r.Warnings = append(r.Warnings, "the source names no text, and losses are comparable only for one text, context and base model")
	}
	return r
}

func (s *scanner) endLoss() {
	o := s.loss
	if s.loss = (lossOutput{results: o.results}); o.waiting != nil {
		o.waiting.Observations = o.figures
		s.emit(*o.waiting)
	}
}
