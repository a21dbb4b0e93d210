package sweep

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/benchd-dev/benchd/receipts/suggest"
)

// Values are taken as the text that was typed and never decoded by YAML's own
// rules, under which 12.10 would be 12.1.

// A reader walks a sweep's YAML. It keeps the first fault and gives zero values
// after it, so that the code that uses it can read straight through.
type reader struct {
	sweep *Sweep
	err   error
	// offered are the keys of the last mapping that has fixed ones. The JSON Schema is made from them.
	offered []string
	// visited bounds the work, as aliases can make a small file very large.
	visited int
}

const mostNodes = 200_000

func (r *reader) fail(line int, format string, args ...any) {
	if r.err == nil {
		r.err = r.sweep.errorf(line, format, args...)
	}
}

func (r *reader) check(node *yaml.Node, err error) {
	if err != nil {
		r.fail(node.Line, "%s", err)
	}
}

// document decodes UTF-8, or UTF-16 as PowerShell writes it, and parses it.
func (r *reader) document(content []byte) *yaml.Node {
	content, _, err := transform.Bytes(xunicode.BOMOverride(transform.Nop), content)
	for i, line := range bytes.Split(content, []byte("\n")) {
		if err != nil || !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			r.fail(i+1, "this line is not UTF-8 text; save the file as UTF-8")
			return nil
		}
	}
	r.sweep.Source = string(content)
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	var root *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			r.fail(0, "the file is empty; a sweep needs at least a line such as: model: my-model.gguf")
			return nil
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			r.syntaxError(err)
			return nil
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			r.fail(document.Content[0].Line, `a second document begins here, after "---"; give each sweep a file of its own`)
			return nil
		default:
			root = document.Content[0]
		}
	}
}

func (r *reader) syntaxError(err error) {
	line, message := 0, err.Error()
	if located, ok := errors.AsType[*yaml.LoadError](err); ok {
		line, message = located.Mark.Line, located.Message
	}
	fix := `check the indentation, begin a comment with "#", and put quotes around a value that starts with * or holds { } , or :`
	if lines := strings.Split(r.sweep.Source, "\n"); line > 0 && line <= len(lines) && strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t") {
		fix = "indent with spaces, not tabs"
	}
	r.fail(line, "this is not valid YAML (%s); %s", message, fix)
}

func (r *reader) resolve(node *yaml.Node) *yaml.Node {
	if r.visited++; r.visited > mostNodes {
		r.fail(node.Line, "with its aliases written out, the file has more than %d values; use fewer", mostNodes)
	}
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// entries visits a mapping in order. An empty value counts as an empty mapping.
func (r *reader) entries(node *yaml.Node, what string, visit func(key, value *yaml.Node)) {
	if node = r.resolve(node); isNull(node) {
		return
	}
	if node.Kind != yaml.MappingNode {
		r.fail(node.Line, `%s has to be lines of "key: value"`, what)
	}
	seen := map[string]int{}
	for i := 0; i+1 < len(node.Content) && r.err == nil; i += 2 {
		key := r.resolve(node.Content[i])
		name := strings.ToLower(r.text(key, "a key"))
		if first, repeated := seen[name]; repeated {
			r.fail(key.Line, "%q is already set on line %d; keep one of the two", key.Value, first)
		}
		if seen[name] = key.Line; name == "<<" {
			r.fail(key.Line, `merging with "<<" is not supported; write the keys out`)
		}
		if r.err == nil {
			visit(key, r.resolve(node.Content[i+1]))
		}
	}
}

// A field reads the value of one known key.
type field struct {
	name string
	read func(value *yaml.Node)
}

// fields reads a mapping with fixed keys, in the order of the fields and not of
// the file, so that one may depend on another. It returns the keys' lines.
func (r *reader) fields(node *yaml.Node, what string, known ...field) map[string]int {
	names := make([]string, len(known))
	for i, f := range known {
		names[i] = f.name
	}
	r.offered = names
	values, lines := map[string]*yaml.Node{}, map[string]int{}
	r.entries(node, what, func(key, value *yaml.Node) {
		name := strings.ToLower(key.Value)
		if !slices.Contains(names, name) {
			r.fail(key.Line, "unknown key %q; %s", key.Value, r.hint(what, name, names))
		}
		values[name], lines[name] = value, key.Line
	})
	for _, f := range known {
		if value, ok := values[f.name]; ok && r.err == nil {
			f.read(value)
		}
	}
	return lines
}

func (r *reader) hint(within, name string, known []string) string {
	if within == topLevel && slices.Contains(r.sweep.Runner.Keys, name) {
		return `it belongs under "matrix"`
	}
	return suggest.Hint(name, known)
}

// items returns a list's items, or a single value as a list of one.
func (r *reader) items(node *yaml.Node, what string) []*yaml.Node {
	if node = r.resolve(node); node.Kind != yaml.SequenceNode {
		return []*yaml.Node{node}
	}
	if len(node.Content) == 0 || len(node.Content) > mostValues {
		r.fail(node.Line, "%s has %d values; give it from 1 to %d", what, len(node.Content), mostValues)
	}
	var items []*yaml.Node
	for i := 0; i < len(node.Content) && r.err == nil; i++ {
		items = append(items, r.resolve(node.Content[i]))
	}
	return items
}

// anyText reads a scalar, which may be "" if it is written with quotes.
func (r *reader) anyText(node *yaml.Node, what string) string {
	switch {
	case node.Kind == yaml.MappingNode && node.Style == yaml.FlowStyle:
		r.fail(node.Line, "%s has to be a single value; put quotes around one that starts with {", what)
	case node.Kind != yaml.ScalarNode:
		r.fail(node.Line, "%s has to be a single value, not a list or a mapping", what)
	case isNull(node):
		r.fail(node.Line, "%s has no value; give it one, or remove it", what)
	case strings.ContainsRune(node.Value, 0):
		r.fail(node.Line, "%s holds a NUL character; remove it", what)
	}
	return node.Value
}

// text reads one line of text that is not empty.
func (r *reader) text(node *yaml.Node, what string) string {
	value := strings.TrimSpace(r.anyText(node, what))
	r.check(node, checkText(what, value))
	return value
}

func checkText(what, value string) error {
	const longest = 4096
	switch {
	case value == "":
		return fmt.Errorf("%s is empty; give it a value, or remove it", what)
	case len(value) > longest:
		return fmt.Errorf("%s is longer than %d bytes; shorten it", what, longest)
	case strings.ContainsFunc(value, unicode.IsControl) || !utf8.ValidString(value):
		return fmt.Errorf("%s holds a control character; write it as plain text on one line", what)
	}
	return nil
}

func (r *reader) texts(node *yaml.Node, what string) []string {
	var values []string
	for _, item := range r.items(node, what) {
		values = append(values, r.text(item, what))
	}
	return values
}

func (r *reader) whole(node *yaml.Node, what string, least, most int) int {
	n, err := parseWhole(what, r.text(node, what), least, most)
	r.check(node, err)
	return n
}

func parseWhole(what, text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s cannot be %q; write a whole number from %d to %d", what, text, least, most)
	}
	return n, nil
}

func (r *reader) duration(node *yaml.Node, what string, least time.Duration) time.Duration {
	d, err := parseDuration(what, r.text(node, what), least)
	r.check(node, err)
	return d
}

// parseDuration reads a bare number as seconds, as timeout(1) does.
func parseDuration(what, text string, least time.Duration) (time.Duration, error) {
	spelled := strings.ReplaceAll(strings.ToLower(text), " ", "")
	if seconds, err := strconv.ParseFloat(spelled, 64); err == nil && !math.IsInf(seconds, 0) {
		spelled += "s"
	}
	d, err := time.ParseDuration(spelled)
	if err != nil || d < least {
		return 0, fmt.Errorf("%s cannot be %q; write a length of time such as 90s, 15m or 2h", what, text)
	}
	return d, nil
}

func (r *reader) yesOrNo(node *yaml.Node, what string) bool {
	value := strings.ToLower(r.text(node, what))
	if !slices.Contains([]string{"true", "yes", "on", "false", "no", "off"}, value) {
		r.fail(node.Line, "%s cannot be %q; write true or false", what, node.Value)
	}
	return slices.Contains([]string{"true", "yes", "on"}, value)
}
