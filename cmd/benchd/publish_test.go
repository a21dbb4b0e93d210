package main

import (
	"encoding/xml"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestPublicOutputNamesNoHostAndNoPath(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	script := `#!/bin/sh
[ "$1" = 8 ] && { echo "cannot read $PWD/secret.bin on $(hostname)" >&2; exit 1; }
echo "{\"test\": \"tg8\", \"value\": $((100 + $$ % 3))}"`
	d.write("old/bench", script)
	d.write("new/bench", script)
	d.write("s.yaml", `{runner: command, rounds: 2, builds: [`+d.dir+`/old/bench, ./new/bench], command: ["{build}", "{size}"], matrix: {size: [1, 2, 4, 8]}, env: {DATA: `+d.dir+`}}`)
	d.run(1, "run", "s.yaml", "--note", d.dir)
	host, _ := os.Hostname()
	private := regexp.MustCompile(`\b` + regexp.QuoteMeta(host) + `\b|` + regexp.QuoteMeta(d.dir) + `|/bench\b|secret\.bin|benchd (ab|delta|ls) `)
	if !private.MatchString(d.run(0, "report", "-o", "md").stdout.String()) {
		t.Fatal("the report has nothing to hide")
	}
	sides := []string{"build=" + d.dir + "/old/bench", "build=./new/bench"}
	reports := []string{"table", "json", "csv", "md", "html", "svg"}
	for _, asked := range []struct{ command, formats []string }{
		{[]string{"report", "s"}, reports}, {[]string{"report", "host=" + host, "--x", "size"}, reports},
		{slices.Concat([]string{"ab", "s.yaml", "--set", "size=1", "--max-rounds", "2"}, sides), reports},
		{append([]string{"delta"}, sides...), reports}, {[]string{"export"}, exportFormats},
	} {
		for _, format := range asked.formats {
			text := d.run(0, append(asked.command, "--public", "-o", format)...).stdout.String()
			if found := private.FindStringIndex(text); found != nil {
				t.Errorf("%v -o %s has: %s", asked.command, format, text[max(0, found[0]-80):found[1]])
			}
			if format == "svg" && (xml.Unmarshal([]byte(text), new(struct{})) != nil || !strings.Contains(text, "<use")) {
				t.Errorf("%v gives no SVG: %s", asked.command, text)
			}
		}
	}
	newDesk(t).run(0, "import", d.write("public.jsonl", d.run(0, "export", "--public").stdout.String()))
}

func TestTheViewsHaveTheSameConditionColumns(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.run(0, "import", d.write("ladder.md", `| model | size | backend | threads | type_k | test | t/s |
|---|---|---|---|---|---|---|
| llama 8B Q4_0 | 4.00 GiB | CPU | 8 | q8_0 | tg128 @ d4096 | 20.0 ± 0.1 |
| llama 8B Q8_0 | 8.00 GiB | CPU | 8 | q8_0 | tg128 @ d4096 | 10.0 ± 0.1 |
`))
	for _, source := range []string{"receipts", "points", "latest", "find('quant=*')", "delta('quant=Q4_0', 'quant=Q8_0')"} {
		d.expect("select distinct n_threads, type_k, backends, n_prompt, n_gen + 1, n_depth from "+source, "8,q8_0,CPU,0,129,4096")
	}
	d.expect("select max(model_size) from latest", "8589934592")
	d.run(0, "report", "-o", "svg").says("Generation speed against size")
}

func TestCurvesByBuildReachBackToEachBuildsNewestRun(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	for i, commit := range []string{"aaa1111", "bbb2222"} {
		d.run(0, "import", d.write(commit+".md", "| model | backend | threads | test | t/s |\n|---|---|---|---|---|\n"+
			"| llama 8B Q4_0 | CPU | 1 | tg128 | 10.0 ± 0.1 |\n| llama 8B Q4_0 | CPU | 2 | tg128 | 20.0 ± 0.1 |\n\nbuild: "+commit+" ("+strconv.Itoa(i+1)+")\n"))
	}
	curves := d.run(0, "report", "quant=Q4_0", "--x", "threads", "--by", "build")
	curves.says("build=aaa1111")
	curves.says("build=bbb2222")
}
