package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

// Each folder of testdata/releases holds what one release stored, read and
// answered. A later release may add to the answers, and may take nothing away.
//
//	backup.zip       its database
//	receipts.jsonl   its export of that database
//	*.yaml           sweep files
//	answers.json     shell lines, each with the JSON that it printed
//	corrected.json   those of the lines whose answer was wrong, with why, and the fields that changed
//	commands.txt     its commands and flags
//	routes.txt       its API's paths
//	migrations.txt   the hashes of its migrations
var record = flag.String("record", "", "write the answers of this folder of testdata/releases, which has to be a new one")

func TestWhatEarlierReleasesStoredAndAnswered(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/releases/*")
	if len(folders) == 0 {
		t.Fatal("there is no release to test against")
	}
	for _, folder := range folders {
		// A backup of an earlier schema needs a database that benchd has not opened.
		d := newDesk(t).with("BENCHD_DB=" + storetest.URL(t))
		if err := os.CopyFS(d.dir, os.DirFS(folder)); err != nil {
			t.Fatal(err)
		}
		d.run(0, "db", "restore", "backup.zip")
		var answers map[string]any
		if err := json.Unmarshal([]byte(d.read("answers.json")), &answers); err != nil || len(answers) == 0 {
			t.Fatalf("%s has no answers (%v)", folder, err)
		}
		lists := map[string]string{"commands.txt": commandsAndFlags(new(app).root()), "routes.txt": routes(t), "migrations.txt": migrationHashes(t)}
		if filepath.Base(folder) == *record {
			recordRelease(d, folder, answers, lists)
			continue
		}

		var corrected map[string]struct{ Fields []string }
		if err := json.Unmarshal([]byte(cmp.Or(d.read("corrected.json"), "{}")), &corrected); err != nil {
			t.Fatal(err)
		}
		for line, then := range answers {
			if lost := whatIsLost(then, d.answer(line), corrected[line].Fields...); lost != "" {
				t.Errorf("%s: %s: %s", folder, line, lost)
			}
		}
		for name, now := range lists {
			for line := range strings.Lines(d.read(name)) {
				if !strings.Contains("\n"+now, "\n"+line) {
					t.Errorf("%s/%s: this is gone or has changed: %s", folder, name, line)
				}
			}
		}
		imported := d.with("BENCHD_DB=" + storetest.URL(t))
		imported.run(0, "import", "receipts.jsonl")
		for _, database := range []*desk{d, imported} {
			database.run(0, "verify")
			if lost := whatIsLost(d.answer("cat receipts.jsonl"), database.answer("benchd export")); lost != "" {
				t.Errorf("%s: export: %s", folder, lost)
			}
		}
	}
}

// answer returns the JSON values that a shell line prints.
func (d *desk) answer(line string) (values []any) {
	d.t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(d.shell(line))); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			d.t.Fatalf("%s: %v", line, err)
		}
		values = append(values, value)
	}
	return values
}

// whatIsLost says how now falls short of then. It may have more fields, and other values in the corrected ones.
func whatIsLost(then, now any, corrected ...string) string {
	switch then := then.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range then {
			if _, kept := fields[name]; !kept {
				return name + " is gone"
			}
			if lost := whatIsLost(value, fields[name], corrected...); lost != "" && !slices.Contains(corrected, name) {
				return name + ": " + lost
			}
		}
	case []any:
		items, _ := now.([]any)
		if len(items) != len(then) {
			return fmt.Sprintf("%d items became %d", len(then), len(items))
		}
		for i := range then {
			if lost := whatIsLost(then[i], items[i], corrected...); lost != "" {
				return fmt.Sprintf("item %d: %s", i, lost)
			}
		}
	default:
		// The last digits of a logarithm depend on the C library.
		before, _ := then.(float64)
		if after, _ := now.(float64); now != then && !(math.Abs(after-before) < 1e-9*math.Abs(before)) {
			return fmt.Sprintf("%v became %v", then, now)
		}
	}
	return ""
}

func commandsAndFlags(command *cobra.Command) string {
	lines := []string{command.CommandPath() + "\n"}
	command.LocalFlags().VisitAll(func(f *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("%s --%s %s\n", command.CommandPath(), f.Name, f.Value.Type()))
		if f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s -%s\n", command.CommandPath(), f.Shorthand))
		}
	})
	for _, below := range command.Commands() {
		if !below.Hidden {
			lines = append(lines, commandsAndFlags(below))
		}
	}
	return strings.Join(lines, "")
}

func routes(t *testing.T) string {
	document, err := os.ReadFile("../../orchestrator/web/internal/api/openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(regexp.MustCompile(`(?m)^  /.*\n`).FindAllString(string(document), -1), "")
}

func migrationHashes(t *testing.T) string {
	files, _ := filepath.Glob("../../migrations/*.sql")
	var list strings.Builder
	for _, file := range slices.Sorted(slices.Values(files)) {
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(&list, "%x %s\n", sha256.Sum256(content), filepath.Base(file))
	}
	return list.String()
}

func recordRelease(d *desk, folder string, answers map[string]any, files map[string]string) {
	for line := range answers {
		answers[line] = d.answer(line)
	}
	encoded, err := json.MarshalIndent(answers, "", " ")
	if err != nil {
		d.t.Fatal(err)
	}
	files["answers.json"], files["receipts.jsonl"] = string(encoded)+"\n", d.shell("benchd export")
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o644); err != nil {
			d.t.Fatal(err)
		}
	}
}
