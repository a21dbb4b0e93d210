package spool

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

// A Backlog is what waits in one spool's folder.
type Backlog struct {
	Dir string
	// Address is "" if it is not known which database the batches were meant for.
	Address string
	// Batches also counts those that only open or end a run.
	Batches, Receipts int
	// Broken counts the files that have been set aside, since they cannot be read.
	Broken int
}

// addressSuffix makes of a folder's name that of the file with its Address.
const addressSuffix = ".address"

func (s *Spool) noteAddress() {
	if _, err := os.Stat(s.Dir + addressSuffix); err != nil && s.Address != "" {
		_ = os.WriteFile(s.Dir+addressSuffix, []byte(s.Address), 0o600) // the batches can do without
	}
}

// Backlogs returns those of a folder and of the folders in it, where anything waits.
func Backlogs(dir string) (backlogs []Backlog, err error) {
	entries, err := os.ReadDir(dir)
	dirs := []string{filepath.Clean(dir)}
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	for _, dir := range dirs {
		backlog, fault := backlogOf(dir)
		if err == nil {
			err = fault
		}
		if backlog.Batches+backlog.Broken > 0 {
			backlogs = append(backlogs, backlog)
		}
	}
	return backlogs, err
}

func backlogOf(dir string) (Backlog, error) {
	address, _ := os.ReadFile(dir + addressSuffix) // older releases wrote none
	backlog := Backlog{Dir: dir, Address: string(address)}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		switch name, broken := strings.CutSuffix(entry.Name(), brokenSuffix); {
		case !isBatch(name):
		case broken:
			backlog.Broken++
		default:
			backlog.add(filepath.Join(dir, name))
		}
	}
	return backlog, err
}

func (b *Backlog) add(path string) {
	file, err := os.Open(path)
	if err != nil {
		if unlessGone(err) != nil {
			b.Batches++
		}
		return
	}
	defer file.Close()
	if isInFlight(file) {
		return
	}
	// A file that was written ahead and cut short holds nothing.
	var batch receipts.Batch
	if json.NewDecoder(file).Decode(&batch) == nil || filepath.Ext(path) == waitingSuffix {
		b.Batches++
		b.Receipts += len(batch.Receipts)
	}
}
