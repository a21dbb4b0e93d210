package formats

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

const llamaBench = "llama-bench"

// ObservedListedGPUs holds all that a build listed, joined by "+", where a row ran on only those that it names.
const ObservedListedGPUs = "gpus_listed"

// unknownGPU stands in an export where an empty gpu_info would mean that there was none.
const unknownGPU = "unknown"

// backendFlags are the columns that named the backend before there was one
// called backends. The first that is set counts, as it did in Markdown.
var backendFlags = []struct{ column, name string }{
	{"cuda", "CUDA"}, {"opencl", "OpenCL"}, {"vulkan", "Vulkan"}, {"kompute", "Kompute"}, {"metal", "Metal"}, {"sycl", "SYCL"},
	{"gpu_blas", "GPU BLAS"}, {"blas", "BLAS"},
}

// forkSwitches are printed as true in JSON and as 1 elsewhere.
var forkSwitches = []string{"mul_mat_q", "low_vram", "repack", "fused_moe", "grouped_er", "no_fused_up_gate", "use_thp", "no_ooae", "mqkv", "muge", "reuse", "rcache"}

// A llamaRow is one row of llama-bench in any of its formats. Each column is
// taken out as it is read, and what remains are settings.
type llamaRow map[string]string

func (row llamaRow) take(name string) string {
	value := row[name]
	delete(row, name)
	return value
}

func rowOf(fields []field) llamaRow {
	row := make(llamaRow, len(fields))
	for _, f := range fields {
		row[f.name] = withoutPoint(f.name, tidy(f.text))
	}
	delete(row, "")
	return row
}

// withoutPoint undoes a data frame's writing of 512 as 512.0.
func withoutPoint(column, text string) string {
	if whole, ok := strings.CutSuffix(text, ".0"); ok && strings.Trim(whole, "-0123456789") == "" && isOwnColumn(column) {
		return whole
	}
	return text
}

func isOwnColumn(name string) bool {
	return isCommonSetting(name) || strings.HasPrefix(name, "n_") || name == "model_size" || name == "build_commit" || name == "f16_kv"
}

func (s *scanner) readLlamaObject(n node) bool {
	if !n.has("avg_ts") || !n.has("n_prompt") && !n.has("n_gen") && !n.has("test") {
		return false
	}
	row := make(llamaRow, len(n.members))
	var samples []float64
	for _, m := range n.members {
		if m.name == "samples_ts" {
			_ = eachItem(m.value, gjson.Number, func(item gjson.Result) { samples = append(samples, item.Num) }) // the mean stands without them
		} else {
			row[keyOf(m.name)] = withoutPoint(m.name, tidy(textOf(m.value)))
		}
	}
	delete(row, "")
	if r, ok := s.llamaResult(row, s.doc.log, formatLlamaJSON, n.line()); ok {
		r.Samples = samples
		// The rest of a launch that is still warming up stays within a few percent.
		if len(samples) > 2 && samples[0] < 0.75*slices.Min(samples[1:]) {
			r.Warnings = append(r.Warnings, "the first sample is far below the rest, as before a warm-up, and pulls the mean down")
		}
		r.addHarness(n.harness)
		s.emit(r)
	}
	return true
}

func (s *scanner) isLlamaCSV(t *table) bool {
	if !t.has("avg_ts") || !t.has("n_prompt") && !t.has("n_gen") && !t.has("test") {
		return false
	}
	t.row, s.sawLlamaHeader = s.readLlamaCells, true
	return true
}

// readLlamaCells reads a row of the CSV, which may have a log's lines among its rows.
func (s *scanner) readLlamaCells(t *table, cells []string, l line) bool {
	cells = t.fitted(cells)
	numbers := 0
	for _, cell := range cells {
		if _, err := strconv.ParseUint(strings.TrimSuffix(cell, ".0"), 10, 64); err == nil {
			numbers++
		}
	}
	quotedRow := strings.HasPrefix(l.text, `"`) && (l.unended || strings.Contains(l.text, `"`+string(t.separator)+`"`))
	switch {
	case numbers < min(3, len(t.names)/4) && !quotedRow, numbers == 0 && !quotedRow && len(cells) != len(t.names), strings.Join(cells, "") == "":
		return false
	case isSummaryRow(cells[0]):
		s.skip(l.number, "the row %s is derived from the others", quoted(cells[0]))
	case len(cells) < len(t.names):
		s.skip(l.number, "the row is cut short: it has %d of the header's %d columns", len(cells), len(t.names))
	case len(cells) > len(t.names):
		// A run that was killed in mid-row, and the next one's header after it.
		if at := strings.Index(l.text, t.names[0]+string(t.separator)); at > 0 {
			s.skip(l.number, "the row is cut short")
			s.lines.putBack(line{l.text[at:], l.number, l.unended})
			break
		}
		s.fail(l.number, "the row has %d columns and its header %d; if another build wrote it, put that build's header above it", len(cells), len(t.names))
	default:
		row := rowOf(t.fields(cells))
		// A harness may write its own header, with Markdown's short names.
		for _, name := range t.names {
			if long := printedNames[name]; long != "" && name != "model" && name != "ts" && name != "size" && !t.has(long) {
				row[long] = row.take(name)
			}
		}
		if r, ok := s.llamaResult(row, s.doc.log, formatLlamaCSV, l.number); ok {
			s.emit(r)
		}
	}
	return true
}

// llamaResult gives a row the conditions that it would have had if benchd had measured it.
func (s *scanner) llamaResult(row llamaRow, log llamaLog, format string, line int) (result, bool) {
	r := result{format: format, line: line}
	r.Conditions = make(receipts.Conditions, len(row))
	r.Conditions["runner"] = llamaBench
	if err := r.readMeasurement(row, s.options.Dates); err != nil {
		s.fail(line, "%s", err)
		return r, false
	}
	if format == formatLlamaCSV || format == formatLlamaJSON || format == formatLlamaSQL {
		s.doc.commands[llamaBenchProgram].take() // it is not the next table's
	}
	r.readModel(row, &s.models)
	fallback := r.readMachine(row, log)
	if commit := row.take("build_commit"); commit != "unknown" { // built outside a git checkout
		r.Conditions.Set("commit", commit)
	}
	for _, name := range []string{"build_number", "model_n_params", "stddev_ts"} {
		text := row.take(name)
		if name == "build_number" || name == "model_n_params" && !strings.Contains(text, "e") {
			text = withoutThousands(text)
		}
		if number, ok := leadingNumber(text); ok {
			r.observe(name, number)
		}
	}
	for _, name := range []string{"avg_ns", "stddev_ns", "samples_ns", "samples_ts"} {
		delete(row, name)
	}
	r.Label, r.Note = row.take("label"), row.take("note")
	r.readSettings(row)
	// 99 layers is llama-bench's default, so on a build for the CPU it shows no intent.
	if layers := r.Conditions["n_gpu_layers"]; fallback != "" {
		r.fellBack(fallback)
	} else if r.Conditions["gpu_count"] == "0" && r.Conditions["devices"] != "none" && layers != "" && layers != "0" {
		r.Warnings = append(r.Warnings, "n_gpu_layers had no effect: the build is for the CPU alone")
	}
	return r, true
}

// fellBack marks a result that ran on the CPU, unless it was meant to.
func (r *result) fellBack(why string) {
	if r.Status == "" && r.Conditions["n_gpu_layers"] != "0" && r.Conditions["devices"] != "none" {
		r.Status, r.Reason = receipts.Invalid, "it fell back to the CPU: "+why
	}
}

func (r *result) readMeasurement(row llamaRow, order DateOrder) (err error) {
	var lengths [3]int
	for i, name := range []string{"n_prompt", "n_gen", "n_depth"} {
		text := row.take(name)
		if lengths[i], err = strconv.Atoi(cmp.Or(withoutThousands(text), "0")); err != nil || lengths[i] < 0 {
			return fmt.Errorf("%s is %s, which is not a number of tokens", name, quoted(text))
		}
	}
	// Only the test's name shows that a fork's tg64@pp128 times nothing but its 64 tokens.
	test := strings.ToLower(strings.ReplaceAll(row.take("test"), " ", ""))
	if lengths[0]+lengths[1] > 0 && !strings.Contains(test, "@pp") {
		test = LlamaBenchTest{lengths[0], lengths[1], lengths[2]}.String()
	}
	r.Conditions.Set("test", test)

	if r.MeasuredAt, err = parseDate(row.take("test_time"), order); err != nil {
		return fmt.Errorf("test_time: %w", err)
	}
	r.timed = r.MeasuredAt != nil

	text := row.take("avg_ts")
	value, ok := printedNumber(text)
	switch lower := strings.ToLower(text); {
	case outcomes[lower] != "":
		r.Status, r.Reason = outcomes[lower], text
	case isBlank(text), strings.HasPrefix(lower, "-nan"), math.IsInf(value, 0):
		r.Status, r.Reason = receipts.Invalid, "it reported no tokens a second"
	case !ok:
		return fmt.Errorf("avg_ts is %s, which is not a number; if a spreadsheet changed it, import llama-bench's own file", quoted(text))
	case value <= 0:
		r.Value, r.Status, r.Reason = &value, receipts.Invalid, "it reported no tokens a second"
	default:
		r.Value = &value
	}
	return nil
}

var wholeThousands = pattern(`^[1-9]\d{0,2}(?:[.,  \x{a0}\x{202f}']\d{3})+$`)

// withoutThousands undoes a spreadsheet's grouping of a whole number.
func withoutThousands(text string) string {
	if len(text) < 5 || text[len(text)-4] >= '0' && text[len(text)-4] <= '9' || !wholeThousands().MatchString(text) {
		return text
	}
	return strings.Map(func(c rune) rune {
		if c < '0' || c > '9' {
			return -1
		}
		return c
	}, text)
}

// modelNames remembers how file names were split, which is slow and the same for row after row.
type modelNames map[string][2]string

func (names *modelNames) split(file string) (model, quant string) {
	parts, known := (*names)[file]
	if !known {
		if *names == nil || len(*names) > mostRuns {
			*names = modelNames{}
		}
		file = strings.Clone(file)
		parts[0], parts[1] = SplitModelName(file)
		(*names)[file] = parts
	}
	return parts[0], parts[1]
}

func (r *result) readModel(row llamaRow, names *modelNames) {
	description := row.take("model_type")
	model, quant := names.split(baseName(row.take("model_filename")))
	if model == "" || quant == "" {
		described, describedQuant := splitModelType(description)
		r.describedModel = model == "" && described != ""
		model, quant = cmp.Or(model, described), cmp.Or(quant, describedQuant)
	}
	r.Conditions.Set("model", model)
	r.Conditions.Set("quant", quant)
	r.Conditions.Set("model_size", withoutThousands(row.take("model_size")))
	if description != "" {
		r.observe("model_type", description)
	}
}

var gpuBackend = pattern(`(?i)\b(?:cuda|rocm|hip|musa|vulkan|sycl|metal|mtl|cann|opencl)\b`)

// takeBackends takes out the columns that name the build's backends and its GPUs.
// reportsGPUs is false if an empty list does not mean that there were none.
func (row llamaRow) takeBackends() (backends string, gpus []string, reportsGPUs bool) {
	backends, listed := row["backends"]
	if row["gpu_info"] == unknownGPU {
		delete(row, "gpu_info")
	}
	_, reportsGPUs = row["gpu_info"]
	separator := ", "
	if !listed {
		separator = "/"
		for _, flag := range backendFlags {
			if value, ok := row[flag.column]; ok {
				if delete(row, flag.column); isOn(value) && cmp.Or(backends, "CPU") == "CPU" {
					backends = flag.name
				}
				backends = cmp.Or(backends, "CPU")
			}
		}
		if isOn(row.take("rpc")) {
			backends += "+RPC"
		}
		// Those builds named the GPUs of no other backend.
		reportsGPUs = reportsGPUs && strings.HasPrefix(backends, "CUDA")
	}
	delete(row, "backends")
	return backends, splitOutsideBrackets(row.take("gpu_info"), separator), reportsGPUs
}

// readMachine returns the sign, if there is one, that a build for GPUs found none.
func (r *result) readMachine(row llamaRow, log llamaLog) (fallback string) {
	backends, gpus, reportsGPUs := row.takeBackends()
	r.Conditions.Set("backends", backends)
	if cpu := row.take("cpu_info"); cpu != "CPU" {
		r.Conditions.Set("cpu", cpu)
	}

	forGPUs := len(gpus) == 0 && backends != "CPU" && gpuBackend().MatchString(backends)
	listed := gpus
	if forGPUs {
		gpus = log.gpus
	}
	devices := row["devices"]
	isPicked := len(gpus) > 0 && devices != "" && devices != "auto"
	if r.revised = isPicked; isPicked && (len(gpus) > 1 || len(log.devices) > 1 || devices == "none") {
		if gpus, forGPUs = log.chosen(devices, backends, listed), false; len(listed) > 1 {
			r.observe(ObservedListedGPUs, strings.Join(listed, "+"))
		}
	}
	switch {
	case isPicked && devices == "none":
		r.Conditions["gpu_count"] = "0"
	case len(gpus) > 0:
		r.Conditions["gpu"], r.Conditions["gpu_count"] = joinGPUs(gpus), strconv.Itoa(len(gpus))
	case backends == "CPU" || backends == "BLAS":
		r.Conditions["gpu_count"] = "0"
	case forGPUs && (reportsGPUs || log.gpuFault != ""):
		r.Conditions["gpu_count"] = "0"
		return cmp.Or(log.gpuFault, "the build has the "+backends+" backend, and found no GPU")
	}
	return ""
}

// joinGPUs names several GPUs as measured receipts do.
func joinGPUs(names []string) string {
	if len(slices.Compact(slices.Clone(names))) == 1 {
		return names[0]
	}
	return strings.Join(names, "+")
}

func splitOutsideBrackets(text, separator string) (parts []string) {
	depth, start := 0, 0
	for i := range len(text) {
		switch {
		case text[i] == '(':
			depth++
		case text[i] == ')':
			depth--
		case depth == 0 && i >= start && strings.HasPrefix(text[i:], separator):
			parts, start = append(parts, text[start:i]), i+len(separator)
		}
	}
	if start < len(text) {
		parts = append(parts, text[start:])
	}
	return parts
}

// asSwitch also knows the words of a German or French spreadsheet.
func asSwitch(value string) string {
	switch strings.ToLower(value) {
	case "wahr", "vrai":
		return "on"
	case "falsch", "faux":
		return "off"
	}
	return LlamaBenchSetting("flash_attn", value)
}

func isOn(value string) bool { return asSwitch(value) == "on" }

// loadModes gives use_mmap and use_direct_io.
var loadModes = map[string][2]string{"mmap": {"on", "off"}, "none": {"off", "off"}, "dio": {"on", "on"}}

// measuredColumn matches the further results that forks and harnesses print. As
// conditions, they would make a series of every row.
var measuredColumn = pattern(`^(?:avg|stddev|samples|p\d\d)(?:_|$)|(?:^|_)(?:peak|t_s|per_sec|per_joule|ttft|elapsed|timestamp)(?:_|$)`)

// draftCount matches what forks count of their speculative decoding, as against n_draft, which they are told.
var draftCount = pattern(`(?:^|_)(?:accepted|acceptance|rejected|drafted|drafts|(?:accept|hit)_(?:rate|ratio|pct|len|length))(?:_|$)`)

func isCommonSetting(key string) bool {
	return receipts.LlamaBenchDefault(key) != "" || key == "n_threads" || key == "n_gpu_layers" || key == "devices"
}

// leadingNumber reads the finite number that a text begins with.
func leadingNumber(text string) (float64, bool) {
	first, _, _ := strings.Cut(text, " ")
	number, ok := printedNumber(first)
	return number, ok && !math.IsNaN(number) && !math.IsInf(number, 0)
}

// readSettings makes conditions of the remaining columns, under today's names.
// One that benchd does not know is part of the workload, so that rows that
// differ in it are never one series.
func (r *result) readSettings(row llamaRow) {
	if f16 := row.take("f16_kv"); f16 != "" {
		row["type_k"], row["type_v"] = "f32", "f32"
		if isOn(f16) {
			row["type_k"], row["type_v"] = "f16", "f16"
		}
	}
	// Measured receipts go on naming their series by the two switches that load_mode replaced.
	_, recent := row["load_mode"]
	if switches, ok := loadModes[row["load_mode"]]; ok {
		delete(row, "load_mode")
		row["use_mmap"], row["use_direct_io"] = switches[0], switches[1]
	}
	for key, value := range row {
		isCount := !isCommonSetting(key) && draftCount().MatchString(key)
		if r.revised = r.revised || isCount; isCount || !isCommonSetting(key) && measuredColumn().MatchString(key) || strings.Contains(value, "±") {
			if number, ok := leadingNumber(value); ok {
				r.observe(key, number)
			}
			continue
		}
		switch usual := receipts.LlamaBenchDefault(key); {
		case usual == "on" || usual == "off" || slices.Contains(forkSwitches, key):
			value = asSwitch(value)
		case key == "tensor_split" || key == "defrag_thold":
			value = LlamaBenchSetting(key, strings.ReplaceAll(value, ",", "."))
		case strings.HasPrefix(key, "n_"):
			value = withoutThousands(value)
		default:
			value = LlamaBenchSetting(key, value)
		}
		switch {
		case key == "devices" && value == "auto":
		case key == "mul_mat_q" && value == "on", key == "low_vram" && value == "off", key == "repack" && value == "on" && recent:
			// Settings that came or went, left at their default: they restart no series.
			r.Conditions[receipts.DefaultPrefix+key] = value
		case r.Conditions[key] == "" || key == "runner":
			r.Conditions.Set(conditionKey(key), value)
		case r.Conditions[key] != value:
			r.Conditions.Set("column."+key, value)
		}
	}
}

var (
	secretKey  = pattern(`(?i)password|passwd|secret|credential|api_?key|(?:^|_)(?:token|key|auth)$`)
	secretText = pattern(`(?i)\b(?:hf|gh[pousr])_[a-z0-9]{20,}|://[^/@\s]*:[^@\s]*@|(?:password|token|secret)=\S+|(?:-hft|--hf-token)\s+\S+`)
)

func mayBeSecret(key, value string) bool {
	return secretKey().MatchString(key) || secretText().MatchString(value)
}

var secretArgument = pattern(`(?i)(?:api[-_]?key|password|passwd|secret|\bbearer|--\S*token)["']?[ =:]+\S+|_KEY=\S+|\bsk-[\w-]{16,}`)

// withoutSecrets is for a line of a log, of a command or of prose that is kept.
func withoutSecrets(text string) string {
	return secretArgument().ReplaceAllString(secretText().ReplaceAllString(text, "[hidden]"), "[hidden]")
}
