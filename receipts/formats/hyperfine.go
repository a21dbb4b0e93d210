package formats

import (
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

const formatHyperfine = "hyperfine"

// mostSamples bounds the repetitions that a receipt keeps. Past it, the mean stands alone.
const mostSamples = 10_000

// readHyperfine reads --export-json, and makes a receipt of each command's mean time.
func (s *scanner) readHyperfine(n node) bool {
	list := n.get("results")
	if first := list.Get("0"); !list.IsArray() || !first.Get("command").Exists() || !first.Get("mean").Exists() || !first.Get("user").Exists() && !first.Get("times").Exists() {
		return false
	}
	items := list.Array()
	for _, item := range items {
		r := result{format: formatHyperfine, line: n.lineOf(item), block: textOf(list.Get("0.mean"))}
		r.Metric, r.Better, r.Conditions = "seconds", receipts.Lower, receipts.Conditions{}
		if readNumber(item.Get("mean"), &r.Value) != nil {
			s.skip(r.line, "the command has no mean time")
			continue
		}
		for _, m := range membersOf(item.Get("parameters")) {
			r.setUsersOwn(m.field())
		}
		r.Conditions["runner"] = formatHyperfine
		// A sweep's only command may hold the very path that its sides differ in.
		if !s.strict || len(items) > 1 {
			r.Conditions.Set("command", withoutSecrets(item.Get("command").Str))
		}
		r.Samples = samplesOf(item.Get("times"))
		r.observeNumbers(item, "stddev", "median", "min", "max", "user", "system")
		codes := item.Get("exit_codes").Array()
		runs := len(codes)
		// A run that a signal ended has null.
		if failed := len(slices.DeleteFunc(codes, func(code gjson.Result) bool { return code.Type == gjson.Number && code.Num == 0 })); failed > 0 {
			r.Status, r.Reason = receipts.Invalid, fmt.Sprintf("%d of %d runs did not exit with 0", failed, runs)
		}
		r.addHarness(n.harness)
		s.emit(r)
	}
	return true
}
