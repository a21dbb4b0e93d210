package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

const twoSizes = `runner: command
command: [sh, -c, 'echo "{\"test\": \"t\", \"value\": $0.$$}"; echo "tab	and \\N" >&2', "{size}"]
rounds: 3
matrix: {size: [100, 200]}
`

// everything prints all that a backup has to keep.
const everything = `for view in receipts outputs runs retractions; do benchd sql "select * from $view order by 1" -o json; done
benchd delta size=100 size=200 -o json; benchd db retention -o csv | cut -d, -f1`

func TestBackupCarriesAPrivateClusterToANewMajorVersion(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("BENCHD_DB", "BENCHD_PG_BIN="+storetest.Programs(t, 15))
	t.Cleanup(func() { d.spawn("sh", "-c", "benchd db stop").wait(0) })
	d.write("sizes.yaml", twoSizes)
	d.run(0, "run", "sizes.yaml")
	d.run(0, "ab", "sizes.yaml", "size=100", "size=200")
	d.run(0, "retract", d.receipts("size=100")[0].ID, "--reason", "a door was open")
	d.run(0, "db", "retention", "13w").says("kept for 91 days", " MB")
	before := d.shell(everything)
	d.run(0, "db", "backup", "b.zip").says("backed up")
	d.run(2, "db", "restore", "b.zip").says("already holds runs", "--new-cluster")

	newer := d.with("BENCHD_PG_BIN=" + storetest.Programs(t, 18))
	newer.run(0, "db", "stop")
	newer.run(1, "ls").says("made by Postgres 15")
	newer.run(0, "db", "restore", "b.zip", "--new-cluster").says("the old cluster is kept", "into Postgres 18")
	if after := newer.shell(everything); after != before {
		t.Errorf("after the restore:\n%s\nbefore:\n%s", after, before)
	}
	newer.run(0, "run", "sizes.yaml")
	newer.run(0, "verify").says("none has changed")
}

func TestBackupAndRestoreRefuseTheWrongFile(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("sizes.yaml", twoSizes)
	d.run(0, "run", "sizes.yaml")
	d.run(2, "db", "backup", "sizes.yaml").says("not overwritten")
	d.run(2, "db", "backup", "missing/b.zip").says("cannot be written")
	d.run(2, "db", "backup", "/dev/stdout").says("a stream")
	d.run(2, "db", "bakup").says(`did you mean "backup"`)
	d.run(0, "db", "backup", "b.zip")
	d.run(0, "db", "backup", "b.zip")
	folder := t.TempDir()
	if file := decode[map[string]string](d.run(0, "db", "backup", folder, "-o", "json"))["file"]; filepath.Dir(file) != folder {
		t.Errorf("a backup to %s went to %s", folder, file)
	}
	if info, err := os.Stat(filepath.Join(d.dir, "b.zip")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the backup is not private: %v, %v", info, err)
	}

	whole := d.read("b.zip")
	flipped := []byte(whole)
	flipped[strings.Index(whole, "receipts.copy")+60] ^= 0xff // past its header, in its rows
	d.write("cut.zip", whole[:len(whole)/2])
	d.write("flipped.zip", string(flipped))
	empty := d.with("BENCHD_DB=" + storetest.URL(t))
	empty.run(2, "db", "restore", "cut.zip").says("cut.zip", "cut short")
	empty.run(2, "db", "restore", "flipped.zip").says("flipped.zip", "damaged")
	empty.run(2, "db", "restore", "absent.zip").says("absent.zip", "no such file")
	empty.run(2, "db", "backup", "b.zip").says("holds 6 receipts and this database only 0")
	daemon := empty.serve("sizes.yaml")
	empty.run(1, "db", "restore", "b.zip").says("a daemon is using the database")
	daemon.signal(os.Interrupt).wait(0)
	empty.expect("select count(*) from receipts", "0")
	if restored := decode[map[string]any](empty.run(0, "db", "restore", "b.zip", "-o", "json")); restored["receipts"] != 6.0 {
		t.Errorf("the restore answers %v, want 6 receipts", restored)
	}
}
