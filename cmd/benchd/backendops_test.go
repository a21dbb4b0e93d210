//go:build heavy

package main

import (
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts/userdirs"
)

func TestBackendOpsAreCheckedThenTimedUntilEachIsDecided(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	prelude := "PATH=" + strings.Join(userdirs.ToolDirs("ggml"), ":") + `:$PATH; echo "$*" >>launches; `
	d.write("honest", "#!/bin/sh\n"+prelude+`exec test-backend-ops "$@"`)
	d.write("wrong", "#!/bin/sh\n"+prelude+`test-backend-ops "$@" | sed '0,/): .*OK.*/s//): FAIL/'`)
	// The real program's cases get made-up times, of which one is steady.
	d.write("timed", "#!/bin/sh\n"+prelude+`[ $1 = test ] && exec test-backend-ops "$@"
kept=output.$(echo "$*" | cksum | cut -c1-8); [ -e $kept ] || test-backend-ops "$@" >$kept
sed -E "s/[0-9.]+ us.run/100 us\/run/; /nr=.1,512/s/100 us/$(od -An -N2 -tu2 /dev/urandom | tr -d ' ')1 us/" $kept`)
	d.write("s.yaml", `{runner: backend-ops, rounds: 1, builds: [./honest], tests: [add], matrix: {params: 'ne=\[4096,1,1,1\]|ne=\[10,5,1,1\]'}}`)
	d.run(0, "run", "s.yaml")
	d.expect("select test, metric, count(distinct conditions ->> 'parameters'), bool_and((observations ->> 'cases_checked')::int > 0) from receipts group by 1, 2", "ADD,time_us,2,true")
	d.run(1, "run", "s.yaml", "--set", "build=./wrong").says("ADD computes wrong results in 1 of its cases")
	rows := d.verdicts(0, "ab", "s.yaml", "--self", "--set", "build=./timed", "--max-rounds", "2")
	d.write("again", d.read("timed"))
	rows = append(rows, d.verdicts(0, "ab", "s.yaml", "build=./timed", "build=./again", "--max-rounds", "15")...)
	if len(rows) != 4 || rows[2].NBase >= 15 || rows[3].NBase != 15 || !strings.Contains(d.read("launches"), "-p ^(type=f32") {
		t.Errorf("the rows are %+v", rows)
	}
}
