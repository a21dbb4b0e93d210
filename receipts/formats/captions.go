package formats

import (
	"html"
	"strings"
	"unicode"

	"github.com/samber/lo"
)

// A style is how a caption was set. The earlier, the better it names a table.
type style int

const (
	heading style = iota
	summary
	banner
	bold
	comment
	plain
	// The rest tell tables apart that no caption of their own does.
	flag
	programPath
	loggedDevice
	loggedBuild
	aside
	// An occurrence counts the sections that have one title.
	occurrence
)

// A caption is a line, or part of one, that may say what the results below it are.
type caption struct {
	text string
	// gist is what is compared: a loop's counter or clock makes no new experiment.
	gist  string
	style style
	// level is a heading's.
	level, line int
}

func (c caption) isTitle() bool { return c.style <= comment }

// isPackage is true of the Go compiler's "# example.com/pkg", which only looks like a heading.
func (c caption) isPackage() bool {
	return c.level == 1 && strings.Contains(c.text, "/") && !strings.Contains(c.text, " ")
}

func (c caption) namesBuild() bool {
	return c.style == programPath || c.style == loggedBuild || c.style == occurrence || namesBuild(c.text)
}

const (
	longestCaption = 100
	// Below it are the lines and blocks that boxes and progress bars are drawn with.
	firstPictograph = '\u2600'
)

var (
	headingLine = pattern(`^(#{1,6}) +(.+?)[ #]*$|^<[hH]([1-6])[^>]*>(.*)`)
	boldLine    = pattern(`^(?:[-*] +|\d+\. +)?(?:\*\*[^*]+\*\*|__[^_]+__|<(?:b|strong)>.*</(?:b|strong)>):?$`)
	bannerLine  = pattern(`^[-=*#~─━═]{2,}\s*(.*?[^-=*#~─━═\s])\s*[-=*#~─━═]{2,}$`)
	markup      = pattern(`</?(?:b|i|p|em|strong|code|pre|br|h[1-6]|summary|details|sub|sup|div|span|a|img)\b[^>]*>|\*\*|` + "`" + `|!?\[([^][]*)\]\([^)]*\)`)
	// What llama.cpp, its backends, the load generators, Go and a shell print around results.
	logLine = pattern(`^(?:[\d.]+ [IWED] )?(?:=+ *)?(?:` +
		`(?:ggml|llama|llm|load|print|common|sched|graph|system|register|init|create|build|check|alloc)_\w+(?:\(\))? ?:|` +
		`(?:load|init|warning|WARNING|MESA\S*|perplexity|kl_divergence|llama-bench|go): |main: (?:error|llama |load|.* = )|build: \d|` +
		`Device \d+:|Device (?:description|memory):|Backend (?:\d|\w+: OK)|Skipping(?: CPU backend)?$|\d+/\d+ (?:backends|tests) passed|[Ff]ound \d+ \w+ device|Repacked \d|Tensor \S+ buffer|Computed blk|\[\d+\]\d|` +
		`\d+%\||(?:INFO|WARNING|DEBUG) \d\d-\d\d |\(\w+ pid=|Starting (?:initial|main|warmup)|Initial test run|Burstiness factor|#(?:Input|Output) tokens|` +
		`(?:Warmup|Average latency) \(|Running test: |Run \d+/\d+ \(batch|` +
		`(?:real|user|sys)\s+\d|(?:PASS|FAIL|OK)$|(?:ok|FAIL|\?) *\t|ok  |exit status \d|coverage: |=== (?:RUN|PAUSE|CONT|NAME) |--- (?:BENCH|PASS|SKIP)|\S+\.go:\d+:|\S+@\S+[$#%]$)`)
	// These lines of a log tell machines and builds apart, and are in no condition.
	tellingLog = pattern(`^(?:ggml_metal\w*: ((?:found device|GPU name):.*)|load_backend: loaded CPU backend from .*?(ggml-cpu[\w-]*)|ggml_cuda_init: (GGML_CUDA_FORCE.*))`)
	// A row of nvidia-smi differs between any two launches.
	gaugeRow = pattern(`\d ?(?:MiB|%|°?C\b)`)
	moment   = pattern(`(?i)\b(?:(?:mon|tue|wed|thu|fri|sat|sun) +\w+ +\w+ +(?:\d{4} +)?\d\d:\d\d:\d\d(?: [ap]m)?(?: [a-z]{3,4})?(?: \d{4})?|` +
		`\d{4}-\d\d-\d\d(?:[T _]\d\d:\d\d[\d:.]*(?:Z|[-+][\d:]+| UTC)?)?|\d\d:\d\d:\d\d)`)
	counter = pattern(`(?i)\b(?:run|round|rep|repeat|repetition|trial|iteration|iter|pass|attempt)[ #=]*\d+(?: ?(?:/|of) ?\d+)?\b`)
)

// isRule is true of a line such as ===== or ─────.
func isRule(text string) bool { return len(text) > 2 && strings.Trim(text, "-=*#~_─━═") == "" }

// captionOf reports false for a line of a log. belowRule is set if a rule is right above it.
func captionOf(text string, belowRule bool) (caption, bool) {
	if parts := headingLine().FindStringSubmatch(text); parts != nil {
		c := newCaption(parts[2]+parts[4], heading)
		if c.level = len(parts[1]); parts[3] != "" {
			c.level = int(parts[3][0] - '0')
		}
		return c, true
	}
	if parts := tellingLog().FindStringSubmatch(text); parts != nil {
		return caption{text: parts[1] + parts[2] + parts[3], style: lo.Ternary(parts[3] == "", loggedDevice, loggedBuild)}, true
	}
	if text[0] == '|' {
		// One cell is a title in a box, or between rows. More may be the settings of the table below.
		cells := lo.Compact(splitPipes(text))
		return caption{text: strings.Join(cells, " "), style: lo.Ternary(len(cells) == 1, banner, aside)}, len(cells) > 0 && !gaugeRow().MatchString(text)
	}
	if text[0] == '+' && strings.HasSuffix(text, "+") || logLine().MatchString(text) {
		return caption{}, false
	}
	style := plain
	switch parts := bannerLine().FindStringSubmatch(text); {
	case boldLine().MatchString(text):
		style = bold
	case parts != nil:
		text, style = parts[1], banner
	case belowRule:
		style = banner
	}
	return caption{text: text, style: style}, true
}

// tidied finishes the captions that captionOf made, and drops those without words. Most are never needed, and this is slow.
func tidied(captions []caption) []caption {
	return lo.FilterMap(captions, func(raw caption, _ int) (caption, bool) {
		c := newCaption(raw.text, min(raw.style, plain))
		c.style = raw.style
		return c, strings.ContainsFunc(c.gist, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r >= firstPictograph })
	})
}

func newCaption(text string, s style) caption {
	if s <= plain {
		text = strings.Trim(html.UnescapeString(markup().ReplaceAllString(text, "$1")), " \t:\\║│┃")
		text = strings.TrimPrefix(strings.TrimPrefix(text, "- "), "$ ")
	}
	text = strings.Join(strings.Fields(withoutSecrets(text)), " ")
	c := caption{text: text, gist: text, style: s}
	if s > summary && s != flag && containsDigit(text) {
		c.gist = counter().ReplaceAllString(moment().ReplaceAllString(text, ""), "")
	}
	// Long lines, such as commands, may differ only at their end.
	if runes := []rune(text); len(runes) > longestCaption {
		c.text = string(runes[:longestCaption*2/3]) + "…" + string(runes[len(runes)-longestCaption/3:])
	}
	return c
}

var (
	buildWord = pattern(`^(?:master|main|mainline|trunk|head|upstream|pr|before|after|old|new|base|baseline|candidate|patch|patched|unpatched|` +
		`fix|fixed|current|previous|latest|original|stock|[bv]\d[\d.]*|[0-9a-f]*\d[0-9a-f]*[a-f][0-9a-f]*|[a-f][0-9a-f]*\d[0-9a-f]*|commit|build|branch|checkout|llama\.cpp)$`)
	fillerWord = pattern(`^(?:this|the|my|with|without|on|at|of|for|and|git|results?|changes?|version|\d+)$`)
)

// namesBuild is true of words that say which code ran, or when, and nothing else: "master", "With this PR", "b6441".
func namesBuild(text string) bool {
	if len(text) > longestCaption {
		return false
	}
	undated := moment().ReplaceAllString(text, "")
	names := undated != text
	for _, word := range strings.FieldsFunc(strings.ToLower(undated), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '.' }) {
		word = strings.Trim(word, ".")
		// A short word of hex digits is more likely f16, 8b or a100.
		isShortHex := len(word) < 7 && strings.Trim(word, "0123456789abcdef") == "" && (len(word) < 5 || word[0] != 'b' || !isDigits(word[1:]))
		switch {
		case !isShortHex && buildWord().MatchString(word):
			names = true
		case !fillerWord().MatchString(word):
			return false
		}
	}
	return names
}
