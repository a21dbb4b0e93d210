package report

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// Plain writes out the characters that would steer a terminal, break a line or
// reorder the text around them.
func Plain(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var plain strings.Builder
	for _, r := range text {
		if steers(r) {
			plain.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			plain.WriteRune(r)
		}
	}
	return plain.String()
}

func steers(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

var (
	markup = strings.NewReplacer(`\`, `\\`, "`", "\\`", "*", `\*`, "[", `\[`, "]", `\]`, "|", `\|`, "~", `\~`, "$", `\$`, "#", `\#`,
		"<", "&lt;", ">", "&gt;", "&", "&amp;", "://", `\://`, "www.", `www\.`)
	// Inside a word, as in Q4_K_M or tg64@d4096, these two mean nothing.
	looseUnderscores = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|[^\pL\pN_])_+|_+($|[^\pL\pN_])`) })
	mention          = regexp.MustCompile(`(^|\W)@`)
)

func markdownText(text string) string {
	text = looseUnderscores().ReplaceAllStringFunc(markup.Replace(Plain(text)), func(run string) string { return strings.ReplaceAll(run, "_", `\_`) })
	// GitHub notifies a name even after an escaped @, but not across a word joiner.
	return mention.ReplaceAllString(text, "$1@&NoBreak;")
}

// cell keeps a spreadsheet from taking text for a formula.
func cell(text string) string {
	text = strings.Join(mapped(strings.Split(text, "\n"), Plain), "\n")
	trimmed := strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(text, 64); err != nil && trimmed != "" && strings.ContainsRune("=+-@", rune(trimmed[0])) {
		return "'" + text
	}
	return text
}

var safeInShell = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Shell writes a command so that a shell reads the same arguments back.
func Shell(argv ...string) string {
	return strings.Join(mapped(argv, func(argument string) string {
		switch {
		case safeInShell.MatchString(argument):
			return argument
		case strings.ContainsFunc(argument, steers):
			return "$'" + Plain(strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(argument)) + "'"
		}
		return "'" + strings.ReplaceAll(argument, "'", `'\''`) + "'"
	}), " ")
}

// CommandLine writes a command with its variables, of which a bare name is one to remove.
func CommandLine(env, argv []string) string {
	var removed, set []string
	for _, variable := range env {
		if name, value, ok := strings.Cut(variable, "="); ok && value == "" {
			set = append(set, name+"=")
		} else if ok {
			set = append(set, name+"="+Shell(value))
		} else {
			removed = append(removed, "-u", name)
		}
	}
	if len(removed) > 0 {
		argv = append(append([]string{"env"}, removed...), argv...)
	}
	return strings.Join(append(set, Shell(argv...)), " ")
}
