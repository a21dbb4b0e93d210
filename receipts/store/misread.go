package store

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/internal/resultid"
)

// misreadReason is that of the retraction of a receipt that a better reading has replaced.
const misreadReason = "its conditions were misread, and its file was imported again"

// An earlierReading is a stored receipt that may be a row of the file under other conditions.
type earlierReading struct {
	ID         string
	Test, Lane string
	Value      *float64
	MeasuredAt *time.Time
	Status     receipts.Status
	Conditions receipts.Conditions
	File       string
	Line       string
	IsCurrent  bool
	Retracted  string
	Run        int32
	// RunStart is the time of the import, for a run without a date.
	RunStart time.Time
	// InCompany is set if the file has most of the figures that its own gave to its run.
	InCompany bool `db:"-"`
}

// A rereader finds the rows of one file that are stored under other conditions, since an earlier
// version misread them or the file had no second section yet. Stored again, they would count twice.
type rereader struct {
	hasher  resultid.Hasher
	claimed map[string]bool
	// unknownChunks counts those that had no stored row.
	unknownChunks int
	// rowsRead counts those of the file so far.
	rowsRead int
	// replaced are the IDs to retract.
	replaced []string
}

type figureKey struct {
	test  string
	value float64
}

func figureKeyOf(test string, value *float64) figureKey {
	if value == nil {
		return figureKey{test: test}
	}
	return figureKey{test, *value}
}

// sift counts a chunk, and returns the rows to store.
func (r *rereader) sift(ctx context.Context, db Querier, chunk []bulkRow, counts *Imported) ([]*bulkRow, error) {
	fresh, err := unknownRows(ctx, db, chunk, counts)
	if err != nil {
		return nil, err
	}
	r.rowsRead += len(chunk)
	stored, err := r.candidates(ctx, db, fresh)
	if err == nil && len(stored) > 0 {
		err = r.findCompany(ctx, db, chunk, stored)
	}
	if err != nil {
		return nil, err
	}
	if r.claimed == nil {
		r.claimed = map[string]bool{}
	}
	for i := 0; i < len(chunk) && len(stored) > 0; i++ {
		r.claimed[chunk[i].ID] = true
	}
	before, allFresh := counts.Misread, len(fresh) == len(chunk)
	fresh = slices.DeleteFunc(fresh, func(row *bulkRow) bool {
		earlier := r.claim(row, stored[figureKeyOf(row.Conditions["test"], row.Value)])
		if earlier == nil {
			return false
		}
		counts.Misread++
		counts.Difference = cmp.Or(counts.Difference, earlier.difference(row))
		if row.Origin.RetractMisread {
			// What was wrong with the measurement still is.
			r.replaced, row.Retracted = append(r.replaced, earlier.ID), cmp.Or(row.Retracted, earlier.Retracted)
		}
		return !row.Origin.RetractMisread
	})
	if stored != nil && allFresh && counts.Misread == before {
		r.unknownChunks++
	}
	counts.New += len(fresh)
	counts.Known += len(chunk) - len(fresh)
	return fresh, nil
}

// candidates returns the imported receipts that have the rows' tests and figures, or nil if it did not look.
func (r *rereader) candidates(ctx context.Context, db Querier, fresh []*bulkRow) (map[figureKey][]earlierReading, error) {
	var tests []string
	var values []*float64
	var times []*time.Time
	file := ""
	for _, row := range fresh {
		if row.Origin != nil {
			tests, values, times, file = append(tests, row.Conditions["test"]), append(values, row.Value), append(times, row.MeasuredAt), fileOf(row)
		}
	}
	// The search reads every undated receipt, so it ends once the file is plainly new.
	const mostUnknownChunks = 10
	if len(tests) == 0 || r.unknownChunks >= mostUnknownChunks {
		return nil, nil
	}
	rows, _ := db.Query(ctx, `
		select r.id, coalesce(w.test, ''), w.lane, r.value, r.measured_at, r.status, w.conditions || c.conditions,
			f.fixed ->> 'source_file', coalesce(split_part(r.figures, ',', coalesce(array_position(f.names, 'source_line'), 1000)), ''),
			f.fixed ? 'source_reader', coalesce(x.reason, ''), r.run_id, (select started_at from benchd_private.runs where id = r.run_id)
		from benchd_private.receipts r
		join benchd_private.workloads w on w.id = r.workload_id
		join benchd_private.contexts c on c.id = r.context_id
		join benchd_private.forms f on f.id = r.form_id
		left join benchd_private.retractions x on x.receipt_id = r.id and x.undone_at is null
		where (r.measured_at is null or r.measured_at = any($3)) and (r.value is null or r.value = any($2))
			and (coalesce(w.test, ''), coalesce(r.value, 0)) in (select test, coalesce(value, 0) from unnest($1::text[], $2::float8[]) as row (test, value))
			and f.fixed ->> 'source_file' is not null and (not f.fixed ? 'source_reader' or right(f.fixed ->> 'source_file', length($4)) = $4)
			and r.xmin is distinct from xid(pg_current_xact_id_if_assigned())`, tests, values, times, file)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[earlierReading])
	// The same table may have been pasted into two files.
	own, others := lo.FilterReject(found, func(reading earlierReading, _ int) bool { return filepath.Base(reading.File) == file })
	stored := map[figureKey][]earlierReading{}
	for _, reading := range slices.Concat(own, others) {
		key := figureKeyOf(reading.Test, reading.Value)
		stored[key] = append(stored[key], reading)
	}
	return stored, err
}

// findCompany sets InCompany. One like figure is no proof of a like file, since round ones come again, and OOM is none.
// Of a long file only a part is at hand, so there each row has to speak for itself.
func (r *rereader) findCompany(ctx context.Context, db Querier, chunk []bulkRow, stored map[figureKey][]earlierReading) error {
	// The files of a folder may share a run.
	type part struct {
		Run  int32
		File string
	}
	parts := lo.UniqMap(slices.Concat(lo.Values(stored)...), func(reading earlierReading, _ int) part { return part{reading.Run, reading.File} })
	if r.rowsRead < chunkRows {
		tests, values := make([]string, len(chunk)), make([]float64, len(chunk))
		for i := range chunk {
			tests[i], values[i] = chunk[i].Conditions["test"], lo.FromPtr(chunk[i].Value)
		}
		rows, _ := db.Query(ctx, `
			select r.run_id, f.fixed ->> 'source_file' from benchd_private.receipts r
			join benchd_private.forms f on f.id = r.form_id
			join benchd_private.workloads w on w.id = r.workload_id
			where r.run_id = any($1) and f.fixed ->> 'source_file' = any($2) group by 1, 2
			having 2 * count(*) filter (where (coalesce(w.test, ''), r.value) in (select * from unnest($3::text[], $4::float8[]))) > count(r.value)`,
			lo.UniqMap(parts, func(p part, _ int) int32 { return p.Run }), lo.UniqMap(parts, func(p part, _ int) string { return p.File }), tests, values)
		var err error
		if parts, err = pgx.CollectRows(rows, pgx.RowToStructByPos[part]); err != nil {
			return err
		}
	}
	inCompany := lo.Keyify(parts)
	for _, readings := range stored {
		for i := range readings {
			readings[i].InCompany = lo.HasKey(inCompany, part{readings[i].Run, readings[i].File})
		}
	}
	return nil
}

func fileOf(row *bulkRow) string {
	file, _ := row.Observations[receipts.ObservedSourceFile].(string)
	return filepath.Base(file)
}

// claim returns the receipt that is this very row. The proof is its ID, which the row gives under that receipt's conditions.
func (r *rereader) claim(row *bulkRow, candidates []earlierReading) *earlierReading {
	if row.Origin == nil {
		return nil
	}
	then := row.Receipt
	then.Run, then.Label, then.Better = row.Origin.Run, row.Origin.Label, row.Origin.Better
	alike := map[[32]byte]map[string]bool{}
	for i := range candidates {
		stored := &candidates[i]
		if r.claimed[stored.ID] || stored.Retracted == misreadReason || !stored.couldBe(row) {
			continue
		}
		then.Conditions, then.Status, then.MeasuredAt, then.Lane = stored.Conditions, stored.Status, stored.MeasuredAt, stored.Lane
		sum := r.hasher.Sum(row.Origin.Block, then)
		if alike[sum] == nil {
			// Equal rows are numbered.
			alike[sum] = map[string]bool{}
			for n := range min(len(candidates), mostAlike) {
				alike[sum][resultid.Nth(sum, uint32(n+1))] = true
			}
		}
		if alike[sum][stored.ID] {
			r.claimed[stored.ID] = true
			return stored
		}
	}
	return nil
}

// mostAlike bounds the equal rows of one output that are told apart.
const mostAlike = 200

// fromContext are the conditions that the lines around a table give, and may have given wrongly.
var fromContext = []string{
	"model", "section", "size", "quant", "commit", "build", "cpu", "goos", "goarch", "gpu", "gpu_count",
	"n_gpu_layers", "n_threads", "n_cpu_moe", "numa", "tensor_buft_overrides",
}

// couldBe is false if tags are what differs, which makes another import.
func (stored *earlierReading) couldBe(row *bulkRow) bool {
	for key, tag := range row.Origin.Tags {
		if stored.Conditions[key] != tag && stored.Conditions[key] != row.Conditions[key] {
			return false
		}
	}
	varying, isSameFile := lo.Without(receipts.Varying(stored.Conditions, row.Conditions), "section"), filepath.Base(stored.File) == fileOf(row)
	if stored.IsCurrent {
		return len(varying) == 0 && isSameFile &&
			strings.Contains(row.Conditions["section"], stored.Conditions["section"]) && strings.HasPrefix(row.Lane, stored.Lane)
	}
	// A time without a zone may be this far ahead.
	const furthestZone = 14 * time.Hour
	gainsDate := stored.MeasuredAt == nil && row.MeasuredAt != nil
	// No other launch has the same time and figure, or opens with the same lines. Two decimals may well come twice.
	isUnique := !row.Origin.HandKept && (stored.MeasuredAt != nil || strings.Contains(row.Origin.Block, "\n"))
	if gainsDate && row.MeasuredAt.After(stored.RunStart.Add(furthestZone)) || (gainsDate || len(varying) > 0) && !isUnique && !stored.InCompany {
		return false
	}
	line, _ := row.Observations[receipts.ObservedSourceLine].(float64)
	// A file may have been edited or renamed, but what is both may be another file.
	isInPlace := isSameFile || stored.Line == strconv.FormatFloat(line, 'g', -1, 64)
	if row.Origin.HandKept {
		// Round figures and OOM are common, and every other condition is a cell of the row.
		return len(varying) == 0 && isInPlace
	}
	return (isUnique || isInPlace || len(varying) == 0) && lo.EveryBy(varying, func(key string) bool {
		switch {
		case row.Conditions[key] == "":
			return row.Observations[key] != nil || slices.Contains(fromContext, key) || strings.HasPrefix(key, receipts.EnvPrefix)
		case stored.Conditions[key] != "":
			return isUnique || key == "model" || key == "quant"
		}
		return true
	})
}

func (stored *earlierReading) difference(row *bulkRow) string {
	keys := receipts.Varying(stored.Conditions, row.Conditions)
	switch {
	case stored.MeasuredAt == nil && row.MeasuredAt != nil:
		return "the date was left out"
	case len(keys) == 0 && stored.Lane != row.Lane:
		return "several backends were one series"
	case len(keys) == 0:
		return fmt.Sprintf("the status is %s, and was %s", row.Status, stored.Status)
	}
	key := lo.FindOrElse(fromContext, keys[0], func(key string) bool { return slices.Contains(keys, key) })
	return fmt.Sprintf("%s is %s, and was %s", key, cmp.Or(row.Conditions[key], "unset"), cmp.Or(stored.Conditions[key], "unset"))
}

// retract takes out the receipts that the rows so far have replaced.
func (r *rereader) retract(statements *pgx.Batch) {
	if len(r.replaced) > 0 {
		statements.Queue(`insert into benchd_private.retractions (receipt_id, reason, retracted_by) select unnest($1::text[]), $2, 'import' on conflict do nothing`,
			r.replaced, misreadReason)
	}
	r.replaced = nil
}
