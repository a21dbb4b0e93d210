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
	link, top := regexp.MustCompile(`\[(.*?)\]\(.*?\)`), offeredFor("unknown: 1")
	properties := object{}
	for _, key := range top {
		row := regexp.MustCompile("(?m)^\\| [^|]*`" + key + "`[^|]*\\|([^|]*)\\| (.*?) ?\\|$").FindStringSubmatch(manual)
		if row == nil {
			t.Fatalf("the table of keys in sweeps.md lacks %s", key)
		}
		property := object{"description": strings.TrimSuffix(strings.TrimSpace(link.ReplaceAllString("Default:"+strings.TrimRight(row[1], " ")+". "+row[2], "$1")), ".")}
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
	add("matrix", object{"type": "object", "properties": named(append(lo.FlatMap(kinds, func(kind runners.Kind, _ int) []string { return kind.Keys }), "quant"))})
	add("slo", object{"type": "object", "additionalProperties": false, "properties": named(lo.FlatMap(kinds, func(kind runners.Kind, _ int) []string { return kind.Metrics }))})
	return object{"$schema": "http://json-schema.org/draft-07/schema#", "title": "A benchd sweep", "type": "object", "properties": properties, "additionalProperties": false}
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
	for _, slip := range []string{"round: 3", "rounds: 0", "runner: lama", "alerts: {bisekt: true}", "model: {shap: tiny}", "slo: {ttft: 1}", "command: ./bench"} {
		if check([]byte(slip)) == nil {
			t.Errorf("it takes %q", slip)
		}
	}
}
