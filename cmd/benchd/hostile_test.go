package main

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
)

// hostile is a formula, markup, two ways to begin an ANSI escape, and a turn of the text's direction.
const hostile = "=cmd()<script>x<b>\x1b[31m\u009b31m\u202e"

// nearMiss matches no receipt, and the error names the hostile label as the nearest.
const nearMiss = "label==cnd()<script>x<b>[31m31m"

// showNoText are the commands that print nothing that a file, a child or another user has written.
var showNoText = []string{
	"alerts test", "demo", "db url", "db start", "db stop", "db backup", "db restore", "db retention", "db reader",
	"token create", "token ls", "token revoke", "kernels check", "kernels survey",
}

var markdownCode = regexp.MustCompile("(?ms)^```+\\w*$.*?^```+$")

// staysText checks what a command has printed in one format, and reports whether the text is in it.
func staysText(t *testing.T, r *running, format string) (shown bool) {
	t.Helper()
	out, fault := r.stdout.String(), ""
	switch format {
	case "json", "jsonl", "llama-bench":
		for decoder := json.NewDecoder(strings.NewReader(out)); decoder.More() && fault == ""; {
			if err := decoder.Decode(new(any)); err != nil {
				fault = err.Error()
			}
		}
	case "csv":
		records, err := csv.NewReader(strings.NewReader(out)).ReadAll()
		if err != nil || slices.ContainsFunc(slices.Concat(records...), func(cell string) bool { return strings.HasPrefix(strings.TrimSpace(cell), "=") }) {
			fault = fmt.Sprint("it is no CSV, or a cell is a formula: ", err)
		}
	case "md":
		if strings.Contains(markdownCode.ReplaceAllString(out, ""), "<script") {
			fault = "it has markup"
		}
	}
	if strings.ContainsAny(out+r.stderr.String(), "\x1b\u009b\u202e") {
		fault = "it steers the terminal"
	}
	if fault != "" {
		t.Errorf("%q: %s\n%.1500q\n%.1500q", r.cmd.Args[1:], fault, out, r.stderr.String())
	}
	return strings.Contains(out+r.stderr.String(), "cmd")
}

func TestALabelStaysTextInEveryFormatOfEveryCommand(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("BENCHD_HOST=" + hostile)
	withGPU, _ := d.withGPUs(false, nvmltest.Usual(strings.ReplaceAll(hostile, "31m", "")))
	encoded, _ := json.Marshal(hostile)
	quoted := string(encoded)

	d.write("nights.jsonl", nightsWithARegression(hostile, hostile))
	d.run(0, "import", "nights.jsonl")
	d.write(hostile+".csv", "label,tok_per_sec,note\n"+hostile+",1,"+hostile+"\n")
	d.write("text", hostile)
	d.write("result", fmt.Sprintf(`{"value": 1, "test": %s, "label": %[1]s, "warnings": [%[1]s]}`+"\n", quoted))
	d.write("bench", "#!/bin/sh\ncat text >&2\n[ \"$1\" = 2 ] && exit 1\ncat result\n")
	// A sweep refuses control characters.
	d.write("s.yaml", `{runner: command, rounds: 1, command: [./bench, "{n}", "{word}"], matrix: {n: [1, 2], word: ["=cmd()<script>", plain]}}`)
	d.write("broken.yaml", `{"=cmd()<script>": 1}`)
	model := d.tinyModel(hostile + ".gguf")
	d.repository()
	d.shell(`cd repo; git checkout -qf slow; git -c user.name=test -c user.email=test@example.invalid commit -q --amend -F ../text`)
	d.write("git.yaml", `{runner: command, command: ["{build}"], repository: {path: repo, build: cp bench.in bench, makes: bench}}`)

	daemon := d.serve("s.yaml", "broken.yaml")
	queued := decode[[]receipts.Receipt](d.run(1, "submit", "s", "--wait", "--note", hostile, "-o", "json"))[0]
	d.run(0, "retract", queued.ID, "--reason", hostile)
	d.run(0, "alerts", "check")
	alert := d.ask("select min(id) from alerts where kind = 'slower'")
	d.execute(d.url, "update benchd_private.jobs set error = $1", hostile)

	covered := slices.Clone(showNoText)
	for _, c := range []struct {
		command string
		args    []string
		// on is the desk, if not d.
		on *desk
	}{
		{command: "doctor", on: d.with("PATH=" + filepath.Dir(d.write(hostile+"/git", "")))},
		{command: "devices", on: withGPU},
		{command: "fit", args: []string{model, "--vram", "1"}},
		{command: "roofline", args: []string{"--gpu", hostile}},
		{command: "plan", args: []string{"s.yaml"}},
		{command: "plan", args: []string{"broken.yaml"}},
		{command: "run", args: []string{"s.yaml", "--note", hostile}},
		{command: "ab", args: []string{"s.yaml", "n=1", "n=2", "--max-rounds", "1"}},
		{command: "tune", args: []string{"s.yaml", "--set", "n=1", "--launches", "12"}},
		{command: "submit", args: []string{"s", "--set", "n=1", "--wait"}},
		{command: "queue"},
		{command: "queue", args: []string{"--server", urlOf(daemon)}},
		{command: "cancel", args: []string{hostile}},
		{command: "runs"},
		{command: "ls"},
		{command: "ls", args: []string{"--limit", "0"}},
		{command: "ls", args: []string{nearMiss}},
		{command: "show", args: []string{queued.ID, "--raw"}},
		{command: "report", args: []string{queued.Run}},
		{command: "delta", args: []string{"build=*100", "build=*80"}},
		{command: "sql", args: []string{`select label, label as "` + hostile + `", array[label], conditions from receipts limit 2`}},
		{command: "steps"},
		{command: "alerts set", args: []string{alert, "confirmed", "--note", hostile}},
		{command: "alerts check"},
		{command: "alerts show", args: []string{alert}},
		{command: "alerts"},
		{command: "bisect", args: []string{"git.yaml", "main", "slow"}},
		{command: "import", args: []string{hostile + ".csv", "--dry-run"}},
		{command: "export"},
		{command: "retract", args: []string{hostile, "--undo"}},
		{command: "verify", args: []string{nearMiss}},
		{command: "db deliver", args: []string{hostile}},
		{command: "cache", on: d.with("BENCHD_HOME=" + d.dir + "/" + hostile)},
		{command: "cache prune", args: []string{"--dry-run", "--unused", hostile}},
	} {
		formats, shown := []string{"table", "json", "csv", "md"}, false
		if c.command == "export" {
			formats = exportFormats
		}
		for _, format := range formats {
			r := cmp.Or(c.on, d).run(-1, slices.Concat(strings.Fields(c.command), c.args, []string{"-o", format})...)
			shown = staysText(t, r, format) || shown
		}
		if !shown {
			t.Errorf("%s %q never shows the text, so nothing was tested", c.command, c.args)
		}
		covered = append(covered, c.command)
	}
	if !staysText(t, daemon.signal(os.Interrupt).wait(0), "table") || !staysText(t, d.run(2, "serve", "broken.yaml", "-o", "json"), "json") {
		t.Error("the daemon's log never shows the text")
	}
	if stored := d.receipts("run=night0,status=ok")[0]; stored.Label != hostile {
		t.Errorf("in JSON the label comes back as %q", stored.Label)
	}

	var check func(*cobra.Command)
	check = func(command *cobra.Command) {
		if name := strings.TrimPrefix(command.CommandPath(), "benchd "); !command.HasSubCommands() && !command.Hidden && name != "serve" && !slices.Contains(covered, name) {
			t.Errorf("%s is missing from this test", name)
		}
		for _, child := range command.Commands() {
			check(child)
		}
	}
	check(new(app).root())
}
