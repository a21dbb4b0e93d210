package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

const threeRounds = `{runner: command, rounds: 3, command: [echo, '{"value": {n}}'], matrix: {n: [1]}}`

func TestMeasuringGoesOnWhilePostgresHangs(t *testing.T) {
	t.Parallel()
	d, home := newDesk(t).withPrivateDatabase()
	d.write("bench", gated)
	d.write("hold", "")
	d.write("s.yaml", `{runner: command, rounds: 30, command: [./bench, x]}`)
	run := d.start("run", "s.yaml")
	d.until("it measures", func() bool { return d.read("pids") != "" })
	server := d.shell(`server=$(head -1 "$(find '` + home + `' -name postmaster.pid)"); echo $server $(pgrep -P $server)`)
	// A backend may have ended meanwhile.
	resume := func() { d.spawn("sh", "-c", "kill -CONT "+server).wait(-1) }
	defer resume()
	d.spawn("sh", "-c", "kill -STOP "+server).wait(-1)
	d.release()
	d.logged(run, "storing the receipts that wait on disk", 1)
	run.signal(syscall.SIGINT).wait(1).says("30 ok", "does not answer", "benchd db deliver "+home)
	resume()
	d.expect("select state, n_ok from runs", "finished,30")
}

func TestRefusedReceiptsFailTheCommandAndAreNamedUntilTheyLand(t *testing.T) {
	t.Parallel()
	const onDatabase = `do $$ begin execute format('alter database %%I %s', current_database()); end $$`
	for cause, fault := range map[string][2]string{
		"read-only":         {fmt.Sprintf(onDatabase, "set default_transaction_read_only = on"), "begin read write;" + fmt.Sprintf(onDatabase, "reset all") + "; commit"},
		"permission denied": {"revoke insert on benchd_private.receipts from benchd", "grant insert on benchd_private.receipts to benchd"},
		"disk_full": {`create function no_room() returns trigger language plpgsql as 'begin raise disk_full; end';
			create trigger no_room before insert on benchd_private.receipts execute function no_room()`, "drop function no_room cascade"},
	} {
		t.Run(cause, func(t *testing.T) {
			d := newDesk(t)
			d.write("s.yaml", threeRounds)
			d.execute(d.url, fault[0])
			d.run(1, "run", "s.yaml").says("3 ok", "not stored", cause, "benchd db deliver /")
			d.run(1, "ab", "s.yaml", "n=1", "n=2", "--max-rounds", "2").says("not stored", cause)
			waiting := regexp.MustCompile(`waiting on disk for this database: (\d+) receipts`).FindStringSubmatch(d.run(0, "runs").stderr.String())
			if waiting == nil {
				t.Fatal("runs does not count the waiting receipts")
			}
			d.run(1, "db", "deliver").says("still wait", cause)
			d.execute(d.url, fault[1])
			d.run(0, "db", "deliver", "-o", "json").says(`"stored": ` + waiting[1])
			d.expect("select count(*), min(state), max(state), sum(n_ok) from runs", "2,finished,finished,"+waiting[1])
		})
	}
}

func TestReceiptsForAnotherAddressAreNamedAndDelivered(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", threeRounds)
	d.execute(d.url, "revoke insert on benchd_private.receipts from benchd")
	d.run(1, "run", "s.yaml")
	config, err := pgx.ParseConfig(d.url)
	if err != nil {
		t.Fatal(err)
	}
	named := "/" + config.Database + ": 3 receipts"
	d.run(1, "runs", "--db", "postgresql:///x?host="+t.TempDir()).says(named)
	moved := d.with("BENCHD_DB=" + newDesk(t).url)
	moved.run(0, "doctor").says(named)
	_, advice, _ := strings.Cut(moved.run(0, "runs").says(named).stderr.String(), "in this one: ")

	d.write("notes.json", "{}")
	moved.run(0, "db", "deliver", ".").says("no receipts wait")
	moved.run(2, "db", "deliver", "nowhere").says("no such file")
	if err := os.CopyFS(filepath.Join(d.dir, "copy"), os.DirFS(strings.Fields(advice)[3])); err != nil {
		t.Fatal(err)
	}
	moved.shell(advice)
	moved.run(0, "db", "deliver", "copy")
	moved.expect("select state, n_ok from runs", "finished,3")
	if said := moved.run(0, "runs").stderr.String(); said != "" || d.read("notes.json") != "{}" {
		t.Errorf("runs says %q, and the notes are %q", said, d.read("notes.json"))
	}
}

func TestAnOutdatedDaemonEndsItsRunAndLeavesTheNextToACurrentOne(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", gated)
	d.write("hold", "")
	d.write("s.yaml", `{runner: command, rounds: 2, command: [./bench, x]}`)
	daemon := d.serve("s.yaml")
	d.submit("s")
	d.until("it measures", func() bool { return d.read("pids") != "" })
	d.submit("s")
	d.logged(daemon, "waiting for another run", 1)

	d.execute(d.url, "update benchd_private.daemons set schema_version = schema_version - 1")
	d.logged(daemon, "this daemon has to be upgraded", 1)
	d.submit("s")
	d.release()
	d.logged(daemon, "run left for a current daemon", 1)
	d.logged(daemon, "state=finished", 1)
	d.expect("select state, started_at is null, progress like '%older release%' from queue order by submitted_at", "finished,false, stalled,true,true stalled,true,true")
	if log := daemon.stderr.String(); strings.Contains(log, "Postgres is away") {
		t.Error(log)
	}
	d.logged(d.serve("s.yaml"), "state=finished", 2)
	d.expect("select state, n_ok, count(*) from runs group by 1, 2", "finished,2,3")
	daemon.signal(syscall.SIGTERM).wait(0)
}
