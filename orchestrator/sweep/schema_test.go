package sweep

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/benchd-dev/benchd/runners"
)

var update = flag.Bool("update", false, "write the JSON Schema")

const schemaFile = "../../docs/sweep.schema.json"

type object = map[string]any

// offeredFor returns the keys that the parser offers in the place of this text's unknown one.
func offeredFor(text string) []string {
	r := &reader{sweep: New("s", ".")}
	r.read(r.document([]byte(text)))
	return r.offered
}

func named(keys []string) object {
	return lo.SliceToMap(keys, func(key string) (string, any) { return key, object{} })
}

func schema(t *testing.T) object {
	manual := string(lo.Must(os.ReadFile("../../docs/sweeps.md")))
	link, top := regexp.MustCompile(`\[(.*?)\]\((.*?)\)`), offeredFor("unknown: 1")
	properties := object{}
	for _, key := range top {
		row := regexp.MustCompile("(?m)^\\| [^|]*`" + key + "`[^|]*\\|([^|]*)\\| (.*?) ?\\|$").FindStringSubmatch(manual)
		if row == nil {
			t.Fatalf("the table of keys in sweeps.md lacks %s", key)
		}
		property := object{"description": strings.TrimSuffix(strings.TrimSpace(link.ReplaceAllString("Default:"+strings.TrimRight(row[1], " ")+". "+strings.ReplaceAll(row[2], "(#", "(sweeps.md#"), "$1 ($2)")), ".")}
		property["description"] = strings.TrimPrefix(property["description"].(string), "Default:. ")
		if inner := offeredFor(key + ": {unknown: 1}"); !slices.Equal(inner, top) {
			property["properties"], property["additionalProperties"] = named(inner), false
		}
		properties[key] = property
	}
	add := func(key string, more object) { properties[key] = lo.Assign(properties[key].(object), more) }
	kinds := runners.Kinds()
	add("runner", object{"enum": lo.Map(kinds, func(kind runners.Kind, _ int) string { return kind.Name })})
	add("rounds", object{"type": "integer", "minimum": 1, "maximum": MostRounds})
	add("command", object{"type": "array"})
	add("matrix", object{"type": []string{"object", "null"}, "properties": named(append(lo.FlatMap(kinds, func(kind runners.Kind, _ int) []string { return kind.Keys }), "quant"))})
	add("slo", object{"type": "object", "additionalProperties": false, "properties": named(lo.FlatMap(kinds, func(kind runners.Kind, _ int) []string { return kind.Metrics }))})
	add("model", object{"items": lo.PickByKeys(properties["model"].(object), []string{"properties", "additionalProperties"})})
	add("tests", object{"minItems": 1})
	for _, key := range []string{"tags", "env", "quiet", "repository"} {
		add(key, object{"type": []string{"object", "null"}})
	}
	// A key that a model's path fills in may have any name, and other runners pass keys on to a command.
	text := object{"type": "string", "pattern": `\{([^q]|q[^u])`}
	texts := object{"anyOf": []object{text, {"type": "array", "contains": text}}}
	model := object{"anyOf": []object{text, {"type": "object", "required": []string{"from"}, "properties": object{"from": texts}}}}
	known := `\s*(` + strings.Join(kinds[0].Keys, "|") + `|--?[a-z0-9-]+|env\.\w+)\s*`
	return object{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "A benchd sweep", "type": "object", "properties": properties, "additionalProperties": false,
		"if": object{"properties": object{
			"runner": object{"const": kinds[0].Name}, "model": object{"not": object{"anyOf": []object{model, {"type": "array", "contains": model}}}},
		}},
		"then": object{"properties": object{"matrix": object{"propertyNames": object{"pattern": "^" + known + "(," + known + ")*$"}}}},
	}
}

func TestTheSchemaIsCurrentAndChecksSweeps(t *testing.T) {
	want := append(lo.Must(json.MarshalIndent(schema(t), "", " ")), '\n')
	if *update {
		lo.Must0(os.WriteFile(schemaFile, want, 0o644))
	}
	if have, _ := os.ReadFile(schemaFile); !bytes.Equal(have, want) {
		t.Fatal("the schema is out of date; run: go test ./orchestrator/sweep -run Schema -update")
	}
	compiled := jsonschema.NewCompiler().MustCompile(schemaFile)
	check := func(text []byte) error {
		var value any
		lo.Must0(yaml.Unmarshal(text, &value))
		return compiled.Validate(value)
	}
	examples, _ := filepath.Glob("../../deployments/sweeps/*.yaml")
	for _, file := range append(examples, "../../cmd/benchd/demo.yaml") {
		if err := check(lo.Must(os.ReadFile(file))); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
	for _, right := range []string{
		"{model: m.gguf, matrix: }", "{model: m.gguf, matrix: {'type_k, type_v': f16, --fused-moe: 1}}", "{model: 'K2-{size}.gguf', matrix: {size: 7B}}",
		"{model: [{from: ['{size}.gguf']}], matrix: {size: 7B}}", "{runner: command, command: [a], matrix: {any: 1}}",
	} {
		if _, err := Parse("s.yaml", []byte(right)); err != nil || check([]byte(right)) != nil {
			t.Errorf("%s: %v, %v", right, err, check([]byte(right)))
		}
	}
	for _, slip := range []string{
		"round: 3", "rounds: 0", "runner: lama", "alerts: {bisekt: true}", "model: {shap: tiny}", "model: [{shap: tiny}]", "slo: {ttft: 1}", "command: ./bench",
		"matrix: {flash_atn: on}", "{model: 'K2-{quant}.gguf', matrix: {threads: 2}}", "tests: []", "tags: [a]", "env: [A=1]", "quiet: off", "repository: ../x",
	} {
		if check([]byte(slip)) == nil {
			t.Errorf("it takes %q", slip)
		}
	}
}
