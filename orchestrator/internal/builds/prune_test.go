package builds

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestPruneKeepsTheNewestBuildsAndAllInRecentUse(t *testing.T) {
	for _, c := range []struct {
		age   time.Duration
		limit int64
		want  int
	}{{time.Hour, 0, 25}, {24 * time.Hour, 1000, buildsKept}, {24 * time.Hour, 55, 5}, {24 * time.Hour, 0, 2}} {
		age, want := c.age, c.want
		dir, now := t.TempDir(), time.Now()
		for i := range 25 {
			checkout, used := filepath.Join(dir, fmt.Sprint("build", i)), now.Add(-time.Duration(i)*age)
			if err := errors.Join(os.Mkdir(checkout, 0o700), os.WriteFile(checkout+"/program", make([]byte, 10), 0o600),
				os.WriteFile(checkout+".log", nil, 0o600), os.Chtimes(checkout+".log", used, used)); err != nil {
				t.Fatal(err)
			}
		}
		pruneCheckouts(dir, c.limit, now)
		left, _ := os.ReadDir(dir)
		if _, newest := os.Stat(filepath.Join(dir, "build0")); len(left) != 2*want || newest != nil {
			t.Errorf("with a build every %s, %d are left, want %d", age, len(left)/2, want)
		}
	}
}
