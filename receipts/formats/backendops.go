package formats

import (
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

const formatBackendOps = "test-backend-ops"

// BackendOpMetric is the time of one run of an operation. The rate that is
// printed beside it changes its unit from line to line.
const BackendOpMetric = "time_us"

// A BackendOp is one case of llama.cpp's test-backend-ops perf.
type BackendOp struct {
	// Backend is the device's name, such as CUDA0, and Description its model. Either may be unknown.
	Backend, Description string
	Op, Parameters       string
	// Runs and Microseconds, which is for one run, are 0 unless Supported.
	Supported    bool
	Runs         int
	Microseconds float64
}

// Receipt returns the case with its test, parameters and device as conditions. One that is not supported is skipped.
func (op BackendOp) Receipt() receipts.Receipt {
	r := receipts.Receipt{Metric: BackendOpMetric, Better: receipts.Lower, Conditions: op.conditions()}
	switch {
	case !op.Supported:
		r.Status, r.Reason = receipts.Skipped, "the backend does not support it"
	case op.Microseconds == 0:
		r.Status, r.Reason = receipts.Invalid, "it reported no time"
	default:
		r.Value, r.Observations = &op.Microseconds, map[string]any{"runs": float64(op.Runs)}
	}
	return r
}

func (op BackendOp) conditions() receipts.Conditions {
	c := receipts.Conditions{"runner": "backend-ops", "test": op.Op}
	c.Set("parameters", op.Parameters)
	c.Set("devices", op.Backend)
	switch op.Backend {
	case "CPU":
		c.Set("cpu", op.Description)
	case "BLAS": // the description names a library
	default:
		c.Set("gpu", op.Description)
	}
	return c
}

// ParseBackendOps returns the whole cases in the output of test-backend-ops perf, in order.
func ParseBackendOps(output string) (ops []BackendOp) {
	var printed backendOps
	for text := range strings.Lines(terminalCodes().ReplaceAllString(output, "")) {
		if op, whole := printed.read(strings.TrimRight(text, "\r\n")); whole {
			ops = append(ops, op)
		}
	}
	return ops
}

var (
	opBackend = pattern(`^\s*Backend \d+/\d+(?:: (\S+)| \((\S+)\))`)
	opsStart  = pattern(`^Testing \d+ (?:devices|backends)`)
	opName    = pattern(`^\s*([A-Z][A-Z0-9_]*)\(((?:\w+=.*?)?)\):(?:\s|$)`)
	opTime    = pattern(`(\d{1,10})\s+runs\s+-\s+(\d{1,12}(?:\.\d+)?)\s+[uµ]s/run`)
)

// backendOps is what test-backend-ops has printed so far.
type backendOps struct {
	// open has an Op while that waits for its time, which a backend's log may push to a later line.
	open BackendOp
}

func (b *backendOps) read(text string) (op BackendOp, whole bool) {
	if len(text) > longestCondition {
		return op, false
	}
	if strings.Contains(text, "Backend ") {
		if parts := opBackend().FindStringSubmatch(text); parts != nil {
			b.open = BackendOp{Backend: parts[1] + parts[2]}
		}
	}
	if description, ok := strings.CutPrefix(strings.TrimSpace(text), "Device description:"); ok {
		b.open.Description = strings.TrimSpace(description)
	}
	if strings.Contains(text, "):") {
		if parts := opName().FindStringSubmatch(text); parts != nil {
			b.open.Op, b.open.Parameters = parts[1], parts[2]
		}
	}
	if op = b.open; op.Op == "" {
		return op, false
	}
	if parts := opTime().FindStringSubmatch(text); parts != nil {
		op.Supported = true
		op.Runs, _ = strconv.Atoi(parts[1]) // the pattern admits only numbers
		op.Microseconds, _ = strconv.ParseFloat(parts[2], 64)
	} else if trimmed := strings.TrimSpace(text); trimmed != "not supported" && !strings.HasSuffix(trimmed, ": not supported") {
		return op, false
	}
	b.open.Op = ""
	return op, true
}

// pastedOps are the cases in a text that may hold several runs.
type pastedOps struct {
	backendOps
	output table
}

func (s *scanner) readBackendOp(l line) bool {
	op, whole := s.ops.read(l.text)
	o := &s.ops.output
	if strings.HasPrefix(l.text, "Testing ") && opsStart().MatchString(l.text) || strings.Contains(l.text, "Backend 1/") && o.rows > 0 {
		*o = table{place: s.doc.open(otherProgram)}
		return true
	}
	switch {
	case whole && op.Supported:
		o.place, o.rows = s.doc.within(o.place, otherProgram, o.repeats([]string{op.Backend, op.Op, op.Parameters})), o.rows+1
		r := result{format: formatBackendOps, line: l.number, place: o.place}
		r.Receipt = op.Receipt()
		s.emit(r)
	case whole:
		s.passOver(l.number, "the backend does not support %s", op.Op)
	case op.Op != "" && strings.Contains(l.text, "s/run"):
		s.passOver(l.number, "the time of %s is not as test-backend-ops prints it; paste its output unchanged", op.Op)
		return true
	}
	return whole
}
