package sweep

import (
	"regexp"
	"strings"
)

// Other braces are left alone, so that JSON and ${NAME} need no escaping.
// {{key}} stands for {key}.
var placeholder = regexp.MustCompile(`\$\{\w+\}|\{\{[A-Za-z_][\w.-]*\}\}|\{([A-Za-z_][\w.-]*)\}`)

// placeholders returns the keys that a template names.
func placeholders(template string) (keys []string) {
	for _, match := range placeholder.FindAllStringSubmatch(template, -1) {
		if match[1] != "" {
			keys = append(keys, normalKey(match[1]))
		}
	}
	return keys
}

// fill replaces each {key} in one pass, so that a value is never read as a template.
func fill(template string, values map[string]string) string {
	return placeholder.ReplaceAllStringFunc(template, func(match string) string {
		switch inner := match[1 : len(match)-1]; {
		case strings.HasPrefix(match, "$"):
			return match
		case strings.HasPrefix(inner, "{"):
			return inner
		default:
			return values[normalKey(inner)]
		}
	})
}
