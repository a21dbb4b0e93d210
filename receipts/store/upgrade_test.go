package store_test

import (
	"testing"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

// firstReleaseLab has a database as that release left it.
func firstReleaseLab(t *testing.T) *lab {
	t.Helper()
	url := storetest.URL(t)
	db, err := store.OpenAtVersion(t.Context(), url, 10)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	return &lab{Store: db, t: t, url: url}
}

func TestViewsAndGrantsOnThePublicFunctionsSurviveAnUpgrade(t *testing.T) {
	t.Parallel()
	l := firstReleaseLab(t)
	l.run(l.cell("quant=A", 100, 101, 100), l.cell("quant=B", 200, 201, 202))
	conn := l.conn()
	_, err := conn.Exec(t.Context(), `
		create view mine as select verdict, (select count(*) from benchd.find('quant=A')) from benchd.delta('quant=A', 'quant=B');
		revoke execute on function benchd.delta from public; grant execute on function benchd.delta to pg_monitor;
		insert into benchd_private.daemons (id, host, home, pid, devices, sweeps, broken) values ('old', 'h', '/', 1, '[]', '{}', '{}')`)
	if err != nil {
		t.Fatal(err)
	}
	upgraded, err := store.Open(t.Context(), l.url)
	if err != nil {
		t.Fatal(err)
	}
	upgraded.Close()
	var got string
	err = conn.QueryRow(t.Context(), `select concat_ws(' ', verdict, count, has_function_privilege('pg_monitor', oid, 'execute'), has_function_privilege('pg_signal_backend', oid, 'execute'))
		from mine, pg_proc where oid = 'benchd.delta'::regproc`).Scan(&got)
	if err != nil || got != "faster 3 t f" {
		t.Errorf("got %q, %v", got, err)
	}
	// Connections from before go on storing and asking, and a daemon among them is told.
	l.run(l.cell("quant=A", 100, 101, 100), l.cell("quant=B", 50, 51, 50))
	l.expect(l.delta("quant=A", "quant=B"), "slower")
	_, err = conn.Exec(t.Context(), `update benchd_private.daemons set heartbeat_at = now()`)
	wantError(t, err, "a newer benchd has upgraded the database")
}

func TestAnOlderDaemonCanNeitherStartNorTurnDownAJob(t *testing.T) {
	t.Parallel()
	conn := newLab(t).conn()
	_, err := conn.Exec(t.Context(), `
		insert into benchd_private.daemons (id, host, home, pid, devices, sweeps, broken) values ('old', 'h', '/', 1, '[]', '{}', '{}');
		insert into benchd_private.jobs (run, sweep, request, submitted_by, daemon) values ('r', 's', '{}', 'test', 'old')`)
	if err != nil {
		t.Fatal(err)
	}
	for change, refused := range map[string]bool{"state = 'running', started_at = now()": true, "state = 'refused'": true, "state = 'failed'": true, "cancelling = true": false} {
		if _, err := conn.Exec(t.Context(), "update benchd_private.jobs set "+change); store.IsOutdated(err) != refused || !refused && err != nil {
			t.Errorf("%s: %v", change, err)
		}
	}
}

func TestAReaderKeepsItsFunctionsWhereNewOnesAreNotPublic(t *testing.T) {
	t.Parallel()
	l := firstReleaseLab(t)
	conn := l.conn()
	_, err := conn.Exec(t.Context(), `
		grant select on all tables in schema benchd, benchd_private to pg_monitor; alter default privileges revoke execute on functions from public;
		create table mine of benchd.comparison`)
	if err != nil {
		t.Fatal(err)
	}
	_, err = store.Open(t.Context(), l.url)
	wantError(t, err, "an object of your own is in the way")
	if _, err := conn.Exec(t.Context(), `alter table mine not of`); err != nil {
		t.Fatal(err)
	}
	upgraded, err := store.Open(t.Context(), l.url)
	if err != nil {
		t.Fatal(err)
	}
	upgraded.Close()
	var denied int
	var isPublic bool
	err = conn.QueryRow(t.Context(), `
		select count(*) filter (where not has_function_privilege('pg_monitor', oid, 'execute')), has_function_privilege('public', 'benchd_private.report'::regproc, 'execute')
		from pg_proc where pronamespace in ('benchd'::regnamespace, 'benchd_private'::regnamespace)`).Scan(&denied, &isPublic)
	if err != nil || denied > 0 || isPublic {
		t.Errorf("%d functions are denied, public is %t: %v", denied, isPublic, err)
	}
}

func TestAnOldVerdictOnACostIsTurnedAround(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	batch := l.batch(receipts.ABRun, l.cell("quant=A,metric=ms_per_token", 10), l.cell("quant=B,metric=ms_per_token", 20))
	batch.Findings = []receipts.Finding{{
		BaseReceipts: []string{batch.Receipts[0].ID}, CandidateReceipts: []string{batch.Receipts[1].ID},
		Comparison: receipts.Comparison{Metric: "ms_per_token", Better: receipts.Higher, Verdict: receipts.Faster, Warnings: batch.Receipts[0].Warnings},
	}}
	l.save(batch)
	stored, err := l.Findings(t.Context(), batch.Run.ID)
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range []receipts.Comparison{stored[0], l.delta("quant=A", "quant=B")[0]} {
		if row.Verdict != receipts.Slower || row.Better != receipts.Lower || len(row.Warnings) > 0 {
			t.Errorf("the row is %+v", row)
		}
	}
}
