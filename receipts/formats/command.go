package formats

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"mvdan.cc/sh/v3/syntax"

	"github.com/benchd-dev/benchd/receipts"
)

// A program is one whose command line says something about the output below it.
type program int

const (
	otherProgram program = iota
	llamaBenchProgram
	batchedProgram
	benchyProgram
	perplexityProgram
	servingProgram
	programs
)

// programName has a group for each program, in the order of their constants.
var programName = pattern(`(?i)(?:(llama-bench|\$\{?\w*bench\w*\}?)|((?:batched|sweep)-bench)|(llama-benchy(?:[=@][=\w.]+)?)|(llama-perplexity|/perplexity)|` +
	`(bench serve|bench(?:mark)?_serving(?:\.py)?))(?:\.exe)?["']?\s+(?:-|[\\^` + "`" + `]\s*$)`)

// A command is a command line that was parsed, and never run.
type command struct {
	program program
	// launcher is what comes before the flags, such as "taskset -c 0-7 ./build/bin/llama-bench".
	launcher []string
	// host and folder are the prompt's.
	host, folder string
	flags        []field
	// settings are those that have one plain value.
	settings llamaRow
	// model is llama-bench's description of the model in the command's first table.
	model string
}

// toldFlags are the flags whose values an output may leave out although they are not at their defaults.
var toldFlags = func() [programs]map[string]string {
	flags := func(pairs string) map[string]string {
		names := map[string]string{}
		for pair := range strings.FieldsSeq(pairs) {
			flag, key, _ := strings.Cut(pair, "=")
			names[flag] = cmp.Or(key, strings.ReplaceAll(flag, "-", "_"))
		}
		return names
	}
	const model = "m=model_filename model=model_filename hf=hf_repo hfr=hf_repo hf-repo hff=model_filename hf-file=model_filename "
	const placement = "ot=tensor_buft_overrides override-tensor=tensor_buft_overrides numa ncmoe=n_cpu_moe n-cpu-moe "
	const cache = "ctk=type_k cache-type-k=type_k ctv=type_v cache-type-v=type_v "
	return [programs]map[string]string{
		llamaBenchProgram: flags(model + placement + "ngl=n_gpu_layers n-gpu-layers t=n_threads threads=n_threads"),
		batchedProgram:    flags(model + placement + cache),
		perplexityProgram: flags(model + cache + "f=text file=text kl-divergence-base=reference"),
		servingProgram: flags("model=model_id backend dataset-name random-input-len random-input=random_input_len random-output-len random-output=random_output_len " +
			"random-range-ratio num-prompts num-prompt=num_prompts request-rate max-concurrency burstiness"),
	}
}()

var (
	// A list, a range, a variable or a placeholder is no single value.
	severalValues = pattern(`[,${}<>%…]|\.\.\.|^\d+-\d`)
	speedSwitch   = pattern(`\b((?:GGML|OMP|ROCBLAS|HSA|RADV)_\w+|AMD_VULKAN_ICD|(?:CUDA|HIP|ROCR)_VISIBLE_DEVICES)=["']?([\w,./-]+)`)
	prompt        = pattern(`^.*[$%>#❯➜] +`)
	promptPlace   = pattern(`\w@([\w.-]+)[: ]([^\s$#%\]]*)`)
	// These flags pick the tests, which the rows name, or say how to print them.
	idleFlag = pattern(`^(?:p|n|d|pg|gp|r|o|oe|v|n-prompt|n-gen|n-depth|repetitions|output|output-err|output-format|verbose|progress|npp|ntg|npl|` +
		`pp|tg|depth|concurrency|runs|format|save-result|result-\w+|output-file|hft)$|token$|key$|header`)
	// Flags that llama-bench's columns name otherwise.
	flagColumns = map[string]string{
		"b": "n_batch", "batch_size": "n_batch", "ub": "n_ubatch", "ubatch_size": "n_ubatch", "t": "n_threads", "mmp": "use_mmap", "cache_type_k": "type_k", "cache_type_v": "type_v",
	}
)

// continuation returns a line without the mark by which sh, PowerShell or cmd goes on to the next.
func continuation(text string) (string, bool) {
	text = strings.TrimSpace(text)
	if strings.HasSuffix(text, `\`) || strings.HasSuffix(text, " `") || strings.HasSuffix(text, " ^") {
		return text[:len(text)-1] + " ", true
	}
	return text, false
}

// readCommand reports whether the line begins the command of a known program.
func (s *scanner) readCommand(l line) bool {
	start := s.doc.continued
	text, goesOn := continuation(l.text)
	if s.doc.continued = ""; s.doc.previous.number != l.number-1 {
		start = ""
	}
	mayRun := strings.Contains(text, "bench") || strings.Contains(text, "BENCH") || strings.Contains(text, "perplexity")
	if !mayRun || !programName().MatchString(l.text) {
		if goesOn && len(start) < longestCondition {
			s.doc.continued = start + text
		}
		return false
	}
	for lines := 0; goesOn && lines < mostConditions && len(text) < longestRow/10; lines++ {
		next, more := s.lines.next()
		rest := strings.TrimSpace(next.text)
		if !more || strings.HasPrefix(rest, "| ") || strings.HasPrefix(rest, "```") {
			if more {
				s.lines.putBack(next)
			}
			break
		}
		if s.readLog(next) { // the command ended in a mark, or its output on its last line
			break
		}
		if rest != "" { // a page may double its line breaks
			rest, goesOn = continuation(rest)
			text += rest
		}
	}
	c := parseCommand(start + text)
	if c != nil {
		s.doc.state(c)
	}
	return c != nil
}

func parseCommand(text string) *command {
	at := programName().FindStringSubmatchIndex(text)
	if at == nil || text[at[1]-1] != '-' {
		return nil
	}
	c := &command{settings: llamaRow{}}
	for c.program = llamaBenchProgram; at[2*c.program] < 0; {
		c.program++
	}
	before, arguments := text[:at[1]-1], text[at[1]-1:]
	if strings.Contains(before, "`") { // it is set as code in a sentence
		before = before[strings.LastIndex(before, "`")+1:]
		arguments, _, _ = strings.Cut(arguments, "`")
	}
	c.launcher = strings.Fields(prompt().ReplaceAllString(before, ""))
	if parts := promptPlace().FindStringSubmatch(before); parts != nil {
		c.host, c.folder = parts[1], parts[2]
	}
	c.flags = flagsOf(shellWords(arguments))
	c.readSettings()
	for _, variable := range speedSwitch().FindAllStringSubmatch(text[:at[0]], mostCaptions) {
		if key := receipts.EnvPrefix + keyOf(variable[1]); len(variable[2]) <= longestName && !mayBeSecret(key, variable[2]) {
			c.settings[key] = variable[2]
		}
	}
	return c
}

// shellWords returns the words up to the first operator, without their quotes. Backslashes stay, as a Windows path needs.
func shellWords(text string) (words []string) {
	var write func(*strings.Builder, []syntax.WordPart)
	write = func(word *strings.Builder, parts []syntax.WordPart) {
		for _, part := range parts {
			switch part := part.(type) {
			case *syntax.Lit:
				word.WriteString(part.Value)
			case *syntax.SglQuoted:
				word.WriteString(part.Value)
			case *syntax.DblQuoted:
				write(word, part.Parts)
			default:
				// What an expansion gives is unknown, and a path inside it is not the word's.
				var source strings.Builder
				_ = syntax.NewPrinter().Print(&source, part) // it writes to memory
				word.WriteString("$" + strings.NewReplacer("/", " ", `\`, " ").Replace(strings.TrimPrefix(source.String(), "$")))
			}
		}
	}
	for parsed, err := range syntax.NewParser().WordsSeq(strings.NewReader(text)) {
		if err != nil || len(words) > mostColumns {
			break
		}
		var word strings.Builder
		write(&word, parsed.Parts)
		words = append(words, word.String())
	}
	return words
}

// flagsOf gives each flag the word after it, unless that is a flag too.
func flagsOf(words []string) (flags []field) {
	for _, word := range words {
		if len(word) > 1 && word[0] == '-' && !containsDigit(word[1:2]) {
			name, value, _ := strings.Cut(word, "=")
			flags = append(flags, field{name: name, text: value})
		} else if last := len(flags) - 1; last >= 0 && flags[last].text == "" {
			flags[last].text = word
		}
	}
	return flags
}

func flagName(f field) string { return strings.ReplaceAll(strings.TrimLeft(f.name, "-"), "_", "-") }

func (c *command) readSettings() {
	values := map[string][]string{}
	for _, f := range c.flags {
		if key := toldFlags[c.program][flagName(f)]; key != "" && f.text != "" {
			values[key] = append(values[key], f.text)
		}
	}
	for key, given := range values {
		value := strings.Join(given, ";")
		isPath := key == "model_filename" || key == "text" || key == "reference"
		if isPath && !strings.Contains(strings.ToLower(value), ".gguf,") {
			value = baseName(value)
		}
		switch {
		case severalValues().MatchString(value), len(given) > 1 && key != "tensor_buft_overrides", len(value) > longestCondition:
		case isPath && strings.ContainsAny(value, "*?"):
		default:
			c.settings[key] = value
		}
	}
	if repo := c.settings.take("hf_repo"); repo != "" && c.settings["model_filename"] == "" {
		name, tag, _ := strings.Cut(baseName(repo), ":")
		name = strings.TrimSuffix(strings.TrimSuffix(name, "-GGUF"), "-gguf")
		if model, quant := SplitModelName(tag); model == "" && quant != "" && !strings.HasSuffix(strings.ToUpper(name), quant) {
			name += "-" + quant
		}
		c.settings["model_filename"] = name
	}
}

func (c *command) repeats(other *command) bool {
	return other != nil && slices.Equal(c.launcher, other.launcher) && slices.Equal(c.flags, other.flags)
}

// captions returns the parts of the command that may change a result, and that the table's columns do not show.
func (c *command) captions(columns []string) []caption {
	captions := []caption{{style: flag}} // a command without flags is still one
	wrappers := lo.Reject(lo.DropRight(c.launcher, 1), func(word string, _ int) bool {
		name, value, _ := strings.Cut(word, "=")
		return word == "time" || mayBeSecret(name, value)
	})
	captions = append(captions, newCaption(strings.Join(wrappers, " "), flag),
		newCaption(strings.TrimPrefix(lo.LastOrEmpty(c.launcher), "./"), programPath), newCaption(c.folder, programPath), newCaption(c.host, flag))
	for _, f := range c.flags {
		key := strings.ReplaceAll(flagName(f), "-", "_")
		key = cmp.Or(flagColumns[key], printedNames[key], key)
		isShown := key != "model_type" && slices.ContainsFunc(columns, func(name string) bool { return cmp.Or(printedNames[name], name) == key })
		isDefault := c.program == llamaBenchProgram && f.text != "" && LlamaBenchSetting(key, f.text) == receipts.LlamaBenchDefault(key)
		if !isShown && !isDefault && !idleFlag().MatchString(flagName(f)) && !mayBeSecret(key, f.text) {
			captions = append(captions, newCaption(f.name+" "+f.text, flag))
		}
	}
	return captions
}
