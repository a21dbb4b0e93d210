package main

import (
	"strings"
	"testing"
)

// A newcomer's mistakes must give neither a false receipt nor a dead end.

func TestTwoCommandsInOneSeriesAreToldOf(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const warning = "stores another command's results"
	for _, sweep := range []struct {
		name, rest string
		warned     bool
	}{
		{"sort", `command: [echo, '{"value": 100}']`, false},
		{"renamed", `command: [echo, '{"value": 100}']`, false},
		{"hash", `command: [echo, '{"value": 10}']`, true},
		{"tagged", `command: [echo, '{"value": 11}'], tags: {program: tagged}`, false},
		{"named", `command: [echo, '{"value": 12, "test": "own"}']`, false},
	} {
		d.write(sweep.name+".yaml", "{runner: command, rounds: 1, "+sweep.rest+"}")
		if said := d.run(0, "run", sweep.name+".yaml").stdout.String(); strings.Contains(said, warning) != sweep.warned {
			t.Errorf("%s: %s", sweep.name, said)
		}
	}
	d.run(0, "run", "sort.yaml").says("the sweep hash " + warning)
	d.write("other/named.yaml", `{runner: command, rounds: 1, command: [echo, '{"value": 13, "test": "own"}']}`)
	d.run(0, "run", "other/named.yaml").says("named.yaml " + warning)
	d.run(2, "run", "sort").says(`did you mean "sort.yaml"?`)
}

func TestAFileIsNotStoredAsAQuantThatItIsNot(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("GOMAXPROCS=1")
	d.write("s.yaml", quick+"  quant: Q4_K_M\n")
	d.run(0, "run", "s.yaml", "--rounds", "1")
	d.shell(`cp "$(benchd sql -o csv "select command[array_position(command, '-m') + 1] from receipts limit 1" | tail -n 1)" model.gguf`)
	run := func(status int, quant string) *running {
		return d.run(status, "run", "-m", "model.gguf", "--set", "quant="+quant, "--set", "tests=tg1", "--set", "repetitions=1", "--rounds", "1")
	}
	run(1, "Q8_0").says("model.gguf is Q4_K_M, and quant=Q8_0 does not convert it")
	run(1, "Q4_K_S")
	d.shell("mkdir f16 && cp model.gguf f16")
	d.run(1, "run", "-m", "f16/model.gguf", "--set", "quant=F16", "--rounds", "1").says("quant=F16 does not convert it")
	run(0, "Q4_K_XL")
	run(0, "MINE").says("the sweep calls model.gguf MINE, but its header says Q4_K_M")
	d.run(2, "ab", "-m", "model.gguf", "quant=F16", "quant=Q4_0").says("quant does not choose the file")
	d.run(0, "plan", "-m", "other.gguf", "-m", "model.gguf", "--set", "n_batch=1", "--set", "n_batch=2").says("only the last -m", "only the last value of n_batch")
	d.run(0, "plan", "-m", "tiny", "--set", "quant=Q4_KM").says(`did you mean "Q4_K_M"?`)
}

func TestAFirstReleasesTagStillWorks(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `{runner: command, rounds: 1, command: [echo, '{"value": 1}']}`)
	d.write("m.yaml", `{runner: command, rounds: 1, command: [echo, '{"value": 1{gpu_device}}'], matrix: {gpu_device: [1, 2]}}`)
	d.run(0, "run", "s.yaml", "--tag", "gpu_device=0")
	d.run(0, "run", "m.yaml", "--set", "gpu_device=3")
	d.expect("select conditions ->> 'gpu_device', value from receipts order by 1", "0,1 3,13")
	d.run(2, "sql", "select * from receipt").says("the views are receipts")
}
