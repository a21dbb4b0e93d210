package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// A Public takes host names, UUIDs and paths out of results. Each gets a number in its
// place, as in host-1, so that what was apart stays apart. A nil Public changes nothing.
type Public struct {
	aliases map[string]string
	counts  map[string]int
	// hosts are hidden in text, in either case and without their domain too.
	hosts []string
	// known finds the hosts and the keys of aliases, and is nil when they have changed.
	known *regexp.Regexp
}

// NewPublic returns a Public that has seen nothing yet.
func NewPublic() *Public { return &Public{aliases: map[string]string{}, counts: map[string]int{}} }

// HideHost hides a host that the conditions may not name, as in a pool.
func (p *Public) HideHost(host string) {
	if p == nil || host == "" || slices.Contains(p.hosts, host) {
		return
	}
	p.hosts, p.known = append(p.hosts, host), nil
	if short, _, _ := strings.Cut(host, "."); strings.Trim(short, "0123456789") != "" {
		p.HideHost(short)
	}
}

const (
	pathStart = `(?:(?:~|\.\.?)?/|\w+://|[A-Za-z]:\\|\\\\)`
	pathRest  = `[^\s"',)\]>\x60]*[^\s"',)\]>\x60:;.]`
)

var (
	isPlace    = regexp.MustCompile(`(^|[=:,; ])(~|\.\.?)?/(\S|$)|^[A-Za-z]:\\|/(llama-[\w-]+|[^/]+\.(gguf|cu|py|so|sh))$`)
	isAddress  = regexp.MustCompile(`(^|[._-])(rpc|rpc_servers|hostname|url|endpoint|uuid)$|^(env|inherited)\..*host$`)
	quotedPath = regexp.MustCompile(`(["'\x60])` + pathStart + `[^"'\x60\n]+(["'\x60])`)
	placeText  = regexp.MustCompile(`(^|[\s"'=(\[,:;<>{|@\x60]|\B-[IL])(?:` + strings.Join([]string{
		pathStart + pathRest + `(?: [^\s/]{2,}/` + pathRest + `)*`, // a folder's name may hold a space
		`[^\s"'=(,]+/[^\s"'/]+\.[a-z]{1,11}\b`,
		`(?:GPU|MIG)-[0-9a-fA-F-]{8,}`, `[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`,
		`[\w-]+(?:\.[\w-]+)+:\d{4,5}\b`, `\d+\.\d+\.\d+\.\d+:\d+`,
		`(?:10\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+`, // other addresses look like versions
	}, "|") + ")")
)

func (p *Public) alias(key, value string) string {
	if value == "" {
		return value
	}
	kind := "path"
	switch {
	case key == "host":
		kind = key
		p.HideHost(value)
	case key == "pool" || key == "gpu_uuid" || key == "url":
		kind = strings.TrimSuffix(key, "_uuid")
	case isAddress.MatchString(key):
		kind = "address"
	case !isPlace.MatchString(value) && !placeText.MatchString(value):
		if !p.namesHost(key, value) {
			return value
		}
		kind = "tag"
	case key == "build":
		kind = key
	}
	if p.aliases[value] == "" {
		p.counts[kind]++
		p.aliases[value], p.known = fmt.Sprint(kind, "-", p.counts[kind]), nil
	}
	return p.aliases[value]
}

// namesHost is true of a user's own condition that holds a host's name. Those that
// benchd sets are spared, since a host is often named after its GPU or its model.
func (p *Public) namesHost(key, value string) bool {
	isOwn := key == "build" || receipts.ClassOf(key) == receipts.Workload && !slices.Contains([]string{"runner", "model", "quant", "test", "backend"}, key)
	return isOwn && slices.ContainsFunc(p.hosts, func(host string) bool {
		return strings.Contains(wordsOf(value), wordsOf(host))
	})
}

// wordsOf has a space around each word, so that only whole words match.
func wordsOf(text string) string {
	return " " + strings.Join(strings.FieldsFunc(strings.ToLower(text), func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) }), " ") + " "
}

func (p *Public) conditions(own receipts.Conditions) receipts.Conditions {
	public := receipts.Conditions{}
	for _, key := range own.Keys() {
		public[key] = p.alias(key, own[key])
	}
	return public
}

// Text hides what it has seen in conditions, and whatever else looks like a path or an address.
func (p *Public) Text(text string) string {
	if p == nil || text == "" {
		return text
	}
	if len(p.aliases)+len(p.hosts) > 0 {
		if p.known == nil {
			longestFirst := slices.SortedFunc(slices.Values(append(lo.Keys(p.aliases), p.hosts...)), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
			// What follows a name may be the rest of a path, or a domain.
			p.known = regexp.MustCompile("(?i)(" + strings.Join(mapped(longestFirst, func(private string) string {
				return lo.Ternary(isPlace.MatchString(private), regexp.QuoteMeta(private), `\b`+regexp.QuoteMeta(private)+`\b`)
			}), "|") + `)(?:[/.][\w.-]*\w)*`)
		}
		text = p.known.ReplaceAllStringFunc(text, func(found string) string { return cmp.Or(p.aliases[found], "…") })
	}
	return placeText.ReplaceAllString(quotedPath.ReplaceAllString(text, "$1…$2"), "$1…")
}

// Receipts also leaves out commands, notes and raw output.
func (p *Public) Receipts(all ...receipts.Receipt) []receipts.Receipt {
	if p == nil {
		return all
	}
	for _, r := range all {
		p.HideHost(r.Conditions["host"])
	}
	all = mapped(all, func(r receipts.Receipt) receipts.Receipt { r.Conditions = p.conditions(r.Conditions); return r })
	for i := range all {
		r := &all[i]
		r.Lane = p.alias("build", r.Lane)
		r.Label, r.Reason, r.Retracted, r.Warnings = p.Text(r.Label), p.Text(r.Reason), p.Text(r.Retracted), mapped(r.Warnings, p.Text)
		r.Note, r.Command, r.Env, r.Stdout, r.Stderr = "", nil, nil, "", ""
		r.Observations = lo.PickBy(r.Observations, func(name string, value any) bool {
			switch value.(type) {
			case float64, bool:
				return true
			}
			return name == receipts.ObservedLossReceipts || name == "model_revision"
		})
	}
	return all
}

// Comparisons returns the rows, and the question with its sides renamed.
func (p *Public) Comparisons(question Question, rows []receipts.Comparison) (Question, []receipts.Comparison) {
	if p == nil {
		return question, rows
	}
	for _, row := range rows {
		for _, own := range []receipts.Conditions{row.Conditions, row.BaseOnly, row.CandidateOnly} {
			p.HideHost(own["host"])
		}
	}
	rows = mapped(rows, func(row receipts.Comparison) receipts.Comparison {
		row.Conditions, row.BaseOnly, row.CandidateOnly = p.conditions(row.Conditions), p.conditions(row.BaseOnly), p.conditions(row.CandidateOnly)
		return row
	})
	for i := range rows {
		rows[i].Warnings = mapped(rows[i].Warnings, p.Text)
	}
	question.Base, question.Candidate, question.Settle, question.Repeat, question.CanIgnore = p.Text(question.Base), p.Text(question.Candidate), nil, nil, false
	return question, rows
}

// Run keeps what says how a run went.
func (p *Public) Run(run receipts.Run) receipts.Run {
	if p != nil {
		run.Host = p.alias("host", run.Host)
		run.Sweep, run.File, run.Source, run.Command, run.Note = p.Text(run.Sweep), "", "", nil, ""
	}
	return run
}

// Record makes an export's record public. Its IDs stay, so it cannot be imported beside the one that it came from.
func (p *Public) Record(record receipts.Record) receipts.Record {
	if p == nil {
		return record
	}
	p.HideHost(lo.FromPtr(record.RunDetails).Host)
	record.Receipt = p.Receipts(record.Receipt)[0]
	if details := record.RunDetails; details != nil {
		record.RunDetails = &receipts.RunDetails{Run: p.Run(details.Run), Findings: mapped(details.Findings, func(f receipts.Finding) receipts.Finding {
			_, rows := p.Comparisons(Question{}, []receipts.Comparison{f.Comparison})
			f.Comparison = rows[0]
			return f
		})}
	}
	record.Retractions = mapped(record.Retractions, func(r receipts.Retraction) receipts.Retraction {
		r.Reason, r.RetractedBy = p.Text(r.Reason), "someone"
		return r
	})
	return record
}

var (
	hint      = regexp.MustCompile(`; (to |a sweep |--|raise |see |give |use )[^;]*$`)
	onlyAlias = regexp.MustCompile(`(^| · )(host|pool) (host|pool)-\d+`)
)

// Report leaves out the hints of a report that was made from public results, and a host that all its rows share.
func (p *Public) Report(r Report) Report {
	if p == nil {
		return r
	}
	unhinted := func(remarks []string) []string {
		return lo.FilterMap(remarks, func(remark string, _ int) (string, bool) {
			return hint.ReplaceAllString(remark, ""), !strings.Contains(remark, ": benchd ")
		})
	}
	r.Headline = p.Text(r.Headline)
	r.Context = strings.TrimPrefix(onlyAlias.ReplaceAllString(r.Context, ""), " · ")
	r.Warnings, r.Notes, r.Listings = unhinted(r.Warnings), unhinted(r.Notes), nil
	r.Details = lo.Reject(r.Details, func(fact Fact, _ int) bool { return slices.Contains(lo.Values(p.aliases), fact.Value) })
	return r
}
