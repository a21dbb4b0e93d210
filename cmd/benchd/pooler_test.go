package main

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

// relay offers the test cluster's socket, whose folder only the test's own account may enter, in another place.
func relay(t testing.TB, from, to string) {
	listener, err := net.Listen("unix", from)
	if err == nil {
		err = os.Chmod(from, 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) { _, _ = io.Copy(to, from); _ = to.Close() }
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("unix", to); err == nil {
				go pass(server, client)
				go pass(client, server)
			}
		}
	}()
}

// behindPgBouncer returns the desk with an empty database, which it reaches through a pooler of its own.
func (d *desk) behindPgBouncer(mode string, connections int) *desk {
	d.t.Helper()
	program, _ := exec.LookPath("pgbouncer")
	direct := storetest.URL(d.t)
	server, err := pgx.ParseConfig(direct)
	if err != nil {
		d.t.Fatal(err)
	}
	dir, err := os.MkdirTemp("", "pooler")
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	// The reset wipes a connection after each transaction, so whatever relies on its state fails every time.
	settings := filepath.Join(dir, "pgbouncer.ini")
	err = os.WriteFile(settings, fmt.Appendf(nil, `[databases]
benchd = host=%s port=%d dbname=%s user=benchd
[pgbouncer]
unix_socket_dir = %s
auth_type = any
pool_mode = %s
default_pool_size = %d
server_reset_query_always = 1
`, dir, server.Port, server.Database, dir, mode, connections), 0o644)
	if err != nil {
		d.t.Fatal(err)
	}
	pooler := exec.Command(cmp.Or(program, "/usr/sbin/pgbouncer"), "-q", settings)
	socket := fmt.Sprintf("/.s.PGSQL.%d", server.Port)
	relay(d.t, dir+socket, server.Host+socket)
	// It will not run as root, so there it takes the server's account.
	if socket, err := os.Stat(server.Host); err == nil && os.Getuid() == 0 {
		owner := socket.Sys().(*syscall.Stat_t)
		pooler.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}}
		if err := os.Chown(dir, int(owner.Uid), int(owner.Gid)); err != nil {
			d.t.Fatal(err)
		}
	}
	if err := pooler.Start(); err != nil {
		d.t.Fatalf(`%v; "make test" installs PgBouncer`, err)
	}
	d.t.Cleanup(func() { _, _ = pooler.Process.Kill(), pooler.Wait() })
	d.until("the pooler listens", func() bool { _, err := os.Stat(dir + "/.s.PGSQL.6432"); return err == nil })
	pooled := d.with("BENCHD_DB=postgresql:///benchd?user=benchd&port=6432&host=" + dir)
	pooled.url = direct
	return pooled
}

func TestEverythingWorksThroughAPooler(t *testing.T) {
	t.Parallel()
	for mode, connections := range map[string]int{"transaction": 3, "session": 20} {
		t.Run(mode, func(t *testing.T) {
			d := newDesk(t).behindPgBouncer(mode, connections)
			for _, first := range []*running{d.start("runs"), d.start("runs"), d.start("runs"), d.start("runs")} {
				first.wait(0)
			}
			d.write("s.yaml", `{runner: command, rounds: 3, command: [echo, '{"value": {n}}'], matrix: {n: [1, 2]}}`)
			d.run(0, "run", "s.yaml")
			d.run(0, "ab", "s.yaml", "n=1", "n=2", "--max-rounds", "2")
			daemon := d.serve("s.yaml")
			run := strings.TrimSpace(d.ask("select run from runs where run_kind = 'run'"))
			d.run(0, "submit", "s", "--wait").says("6 ok")
			for _, path := range []string{"/", "/runs/" + run, "/metrics", "/api/v1/receipts", "/series"} {
				if status := statusOfProbe(t, daemon, path); status != http.StatusOK {
					t.Errorf("%s answers with %d", path, status)
				}
			}
			if log := daemon.signal(syscall.SIGTERM).wait(0).stderr.String(); strings.Contains(log, "level=ERROR") {
				t.Error(log)
			}
			d.run(0, "delta", "n=1", "n=2").says("+100")
			d.run(0, "doctor").says("behind a pooler")
			d.shell(`benchd show ` + d.receipts("n=1")[0].ID + `; benchd report; benchd steps; benchd alerts check; benchd verify
				benchd export >all.jsonl; benchd db backup all.zip`)
			d.execute(strings.TrimSpace(d.run(0, "db", "url").stdout.String()), "select from benchd.receipts")
			for _, load := range [][]string{{"import", "all.jsonl"}, {"db", "restore", "all.zip"}} {
				other := d.behindPgBouncer(mode, connections)
				other.run(0, load...)
				other.expect("select count(*) from receipts", strings.TrimSpace(d.ask("select count(*) from receipts")))
			}
		})
	}
}

func TestAPoolerThatCannotCarryAMigrationIsRefusedBeforeIt(t *testing.T) {
	t.Parallel()
	d := newDesk(t).behindPgBouncer("transaction", 2).with("PGCONNECT_TIMEOUT=2")
	d.run(1, "runs").says("the pooler gives fewer", "direct address")
	d.execute(d.url, "create schema benchd_private")
	d.run(0, "runs", "--db", d.url)
	d.run(0, "runs")
	d.behindPgBouncer("statement", 3).run(1, "runs").says("statement pooling")
}
