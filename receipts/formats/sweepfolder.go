package formats

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

const (
	environmentFile = "environment.txt"
	rawFolder       = "llama-bench-raw"
	// keptLog is how much of the end of a launch's log its receipts keep.
	keptLog = 64 << 10
	// longestEnvironment bounds the lines that are read of an environment file.
	longestEnvironment = 2000
)

// A sweepFolder is what a shell loop over llama-bench leaves.
type sweepFolder struct {
	dir, name string
	// runs are shared by its files.
	runs map[runKey]string
	// environment is nil until it has been read.
	environment receipts.Conditions
	first       *receipts.Record
}

type sweepFolders map[string]*sweepFolder

func (all sweepFolders) file(path string, err error) File {
	f := File{Path: path, err: err}
	dir, _ := filepath.Abs(filepath.Dir(path)) // without a working folder, nothing can be read
	if filepath.Base(dir) == rawFolder {
		dir = filepath.Dir(dir)
	}
	sweep, known := all[dir]
	if !known {
		if raw, err := os.Stat(filepath.Join(dir, rawFolder)); err == nil && raw.IsDir() || isFile(filepath.Join(dir, environmentFile)) {
			sweep = &sweepFolder{dir: dir, name: filepath.Base(dir), runs: map[runKey]string{}}
		}
		all[dir] = sweep
	}
	f.sweep = sweep
	switch name := strings.ToLower(filepath.Base(path)); {
	case sweep == nil, err != nil:
	case name == environmentFile:
		f.Skip = "it gives the conditions of the results beside it"
	case strings.HasPrefix(name, "speed-summary"):
		f.Skip = "it is derived from the raw files"
	case strings.HasSuffix(name, ".stderr") && sibling(path, resultExtensions) != "":
		f.Skip = "it is kept with the results of the same name"
	}
	return f
}

// environmentNames are benchd's names for what scripts commonly record.
var environmentNames = map[string]string{
	"benchmark": "runner", "batch_size": "n_batch", "ubatch_size": "n_ubatch", "threads": "n_threads", "gpu_layers": "n_gpu_layers",
	"ngl": "n_gpu_layers", "flash_attention": "flash_attn", "fa": "flash_attn", "reps": "repetitions", "hostname": "host",
	"driver_version": "driver", "cuda_version": "cuda", "gpu_name": "gpu",
}

var (
	assignment = pattern(`^(?:export )?([A-Za-z][\w.-]*)(?:\s*=\s*|: +)(.*)$`)
	// A moment differs in every sweep, so as a condition it would confound them all.
	momentName = pattern(`(?:^|_)(?:date|time|timestamp|started|finished|utc|at)(?:_|$)`)
)

// conditions reads key=value lines, and the CSV of nvidia-smi --query-gpu.
func (f *sweepFolder) conditions(isSecret func(name, value string) bool) receipts.Conditions {
	if f.environment != nil {
		return f.environment
	}
	f.environment = receipts.Conditions{}
	var header *table
	var gpus []llamaRow
	for _, text := range linesOf(filepath.Join(f.dir, environmentFile)) {
		cells, _ := splitQuoted(text, ',')
		if len(cells) == 1 {
			cells, _ = splitQuoted(text, ';')
		}
		switch parts := assignment().FindStringSubmatch(strings.TrimSpace(text)); {
		case parts != nil:
			key, value := keyOf(parts[1]), strings.Trim(parts[2], `"' `)
			key = conditionKey(cmp.Or(environmentNames[key], key))
			secret := mayBeSecret(key, value) || isSecret != nil && isSecret(parts[1], value)
			if !secret && !momentName().MatchString(key) && len(value) <= longestName && len(f.environment) < mostConditions/2 {
				f.environment.Set(key, LlamaBenchSetting(key, value))
			}
		case slices.Contains(cells, "name"):
			header = &table{names: columnNames(strings.Join(cells, ","))}
		case header != nil && len(cells) == len(header.names):
			gpus = append(gpus, rowOf(header.fields(cells)))
		}
	}
	// The table lists the host's GPUs, of which the sweep used one.
	used := cmp.Or(f.environment["gpu_physical"], f.environment["cuda_visible_devices"])
	for _, gpu := range gpus {
		if used != "" && gpu["index"] == used || used == "" && len(gpus) == 1 {
			for key, column := range map[string]string{"gpu": "name", "gpu_uuid": "uuid", "driver": "driver_version"} {
				f.environment.Set(key, cmp.Or(f.environment[key], gpu[column]))
			}
		}
	}
	return f.environment
}

// linesOf returns the first lines of a small file in any encoding, or none.
func linesOf(path string) (texts []string) {
	if !isFile(path) {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, err := decoded(io.LimitReader(file, longestRow))
	if err != nil {
		return nil
	}
	for lines := newLineReader(text); len(texts) < longestEnvironment; {
		l, ok := lines.next()
		if !ok {
			break
		}
		texts = append(texts, l.text)
	}
	return texts
}

// firstRecord returns the sweep's first result, which a failure takes its run from.
func (f *sweepFolder) firstRecord(options Options) *receipts.Record {
	if f.first != nil {
		return f.first
	}
	f.first = &receipts.Record{}
	for _, dir := range []string{filepath.Join(f.dir, rawFolder), f.dir} {
		entries, _ := os.ReadDir(dir) // then the failure is a run of its own
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if !isFile(path) {
				continue
			}
			reader, err := File{Path: path, sweep: f}.Open(options)
			if err != nil {
				continue
			}
			reader.launch.resultsOnly = true
			for record, err := range reader.Records() {
				if err == nil && record.Conditions["runner"] == llamaBench {
					f.first = &record
				}
				break
			}
			if reader.Close(); f.first.ID != "" {
				return f.first
			}
		}
	}
	return f.first
}

// launchFiles are the files beside one launch's results. Its methods take a nil one.
type launchFiles struct {
	options Options
	sweep   *sweepFolder
	// logPath is "" if there is no log.
	logPath string
	// log holds its end, and failure the line that says why the launch failed.
	log, failure string
	sawLlama     bool
	resultsOnly  bool
}

func launchOf(f File, options Options) *launchFiles {
	launch := &launchFiles{options: options, sweep: f.sweep}
	switch extension := strings.ToLower(filepath.Ext(f.Path)); {
	case extension == ".stderr" && f.sweep != nil:
		launch.logPath = f.Path // the launch left nothing else
	case !slices.Contains(logExtensions, extension):
		launch.logPath = sibling(f.Path, logExtensions)
	}
	if launch.sweep == nil && launch.logPath == "" {
		return nil
	}
	return launch
}

var (
	fatalLine = pattern(`(?i)^(?:\S+: )?error:|CUDA error|GGML_ASSERT|segmentation fault|core dumped|\bkilled\b|\baborted\b|terminate called`)
	failedOn  = pattern(`model '([^']+)'`)
)

// before reads the launch's log, which may name its GPUs or say that it found none.
func (l *launchFiles) before(s *scanner) {
	if l == nil || l.logPath == "" {
		s.hasLog = l != nil
		return
	}
	file, err := os.Open(l.logPath)
	if err != nil {
		s.remark(0, "its log %s cannot be read: %s", filepath.Base(l.logPath), plainCause(err))
		return
	}
	defer file.Close()
	text, err := decoded(file)
	if err != nil {
		return
	}
	logged := newScanner(s.options, &Summary{})
	logged.lines = newLineReader(text)
	var kept []byte
	for line, ok := logged.lines.next(); ok; line, ok = logged.lines.next() {
		if len(line.text) < longestCondition {
			logged.readLog(line)
		}
		if len(line.text) < longestCondition && fatalLine().MatchString(line.text) {
			l.failure = withoutSecrets(strings.TrimSpace(line.text))
		}
		if kept = append(append(kept, line.text...), '\n'); len(kept) > 2*keptLog {
			kept = kept[:copy(kept, kept[len(kept)-keptLog:])]
		}
	}
	l.log = withoutSecrets(string(kept[max(0, len(kept)-keptLog):]))
	s.doc.log, s.hasLog = logged.doc.log, true
}

// complete adds the environment and the log to a result of llama-bench. The row's own word stands.
func (l *launchFiles) complete(r *result) {
	if l == nil || r.RunDetails != nil || r.Conditions["runner"] != llamaBench {
		return
	}
	l.sawLlama, r.Stderr = true, l.log
	var environment receipts.Conditions
	if l.sweep != nil {
		environment = l.sweep.conditions(l.options.IsSecret)
	}
	if r.Conditions["gpu_count"] == "0" && environment["gpu_physical"] != "" {
		r.fellBack("the sweep was for a GPU, and the build has no backend for one")
	}
	if r.format != formatFailure {
		// delta needs these to tell which results a failure stands in for.
		printed := []any{}
		for _, key := range r.Conditions.Of(receipts.Workload, receipts.Machine).Significant().Keys() {
			if key != "runner" && key != "model" && environment[key] != r.Conditions[key] {
				printed = append(printed, key)
			}
		}
		r.observe("printed", printed)
	}
	for key, value := range environment {
		if r.Conditions[key] == "" && (r.Conditions["gpu_count"] != "0" || key != "gpu" && key != "gpu_uuid") {
			r.Conditions[key] = value
		}
	}
}

// after makes a failed receipt if the launch gave no result, or ended in an error.
func (l *launchFiles) after(s *scanner) {
	if l == nil || s.err != nil || l.resultsOnly {
		return
	}
	inRaw := filepath.Base(filepath.Dir(l.options.Name)) == rawFolder
	wasLaunch := s.sawLlamaHeader || inRaw && !s.sawText || l.logPath != "" && (inRaw || l.failure != "" && failedOn().MatchString(l.failure))
	if s.summary.Read == 0 && !wasLaunch || s.summary.Read > 0 && (!l.sawLlama || l.failure == "") {
		return
	}
	r := result{format: formatFailure, line: 1}
	r.Status, r.Label, r.Conditions = receipts.Failed, l.options.Label, receipts.Conditions{"runner": llamaBench}
	lines := strings.Split(strings.TrimSpace(l.log), "\n")
	r.Reason = cmp.Or(l.failure, lines[len(lines)-1], "llama-bench printed no result")
	r.observe("tests_unknown", true)
	if parts := failedOn().FindStringSubmatch(l.failure); parts != nil {
		model, quant := SplitModelName(baseName(parts[1]))
		r.Conditions.Set("model", model)
		r.Conditions.Set("quant", quant)
	} else if model, quant := SplitModelName(r.Label); model == "" {
		r.Conditions.Set("quant", quant)
	}
	// Another night's failure may read the same, but its neighbours do not.
	r.block = l.log
	if l.sweep != nil {
		first := l.sweep.firstRecord(l.options)
		r.block, r.Run = r.block+first.ID, first.Run
		r.joins = first.RunDetails
	}
	s.emit(r)
}
