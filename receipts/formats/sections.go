package formats

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// sectionKey is the condition that keeps apart results which nothing else in their file does.
const sectionKey = "section"

// mostHeld bounds the results that wait for the rest of their document.
const mostHeld = 20_000

// A part stands for the tables of one format and commit whose captions are the same.
type part struct {
	captions []caption
	commit   string
	// number counts from 1, and line is that of its first result.
	number, line int
	series       []uint64
	section      string
	// settled is set once a result has gone on, with the section as it was then.
	settled bool
}

type partKey struct{ captions, format, commit string }

// A sectioner holds back the results that have a place, until it is known whether another
// part of the document has results of the same series. Both then get their captions as a section.
type sectioner struct {
	scanner *scanner
	next    func(result) error
	held    []result
	byPlace map[*place]string
	byKey   map[partKey]*part
	parts   []*part
	known   map[[2]uint64]bool
	seed    maphash.Seed
	figures rawFigures
}

func newSectioner(s *scanner, next func(result) error) *sectioner {
	return &sectioner{
		scanner: s, next: next, seed: maphash.MakeSeed(), figures: rawFigures{},
		byPlace: map[*place]string{}, byKey: map[partKey]*part{}, known: map[[2]uint64]bool{},
	}
}

func (s *sectioner) add(r result) error {
	s.figures.add(r)
	if r.place == nil && len(s.held) == 0 {
		return s.next(r)
	}
	if s.held = append(s.held, r); len(s.held) < mostHeld {
		return nil
	}
	return s.flush()
}

// partOf returns nil for a result that needs no section.
func (s *sectioner) partOf(r result) *part {
	// Dated rows of a table kept by hand, or of Go, are a series through time.
	if r.place == nil || r.ID != "" || r.Conditions[sectionKey] != "" || r.MeasuredAt != nil && (r.format == formatHandKept || r.format == formatGo) {
		return nil
	}
	gists, known := s.byPlace[r.place]
	if !known {
		gists = strings.Join(lo.Map(r.place.captions, func(c caption, _ int) string { return c.gist }), "\n")
		s.byPlace[r.place] = gists
	}
	key := partKey{gists, r.format, r.Conditions["commit"]}
	p := s.byKey[key]
	if p == nil {
		p = &part{captions: slices.Clone(r.place.captions), commit: key.commit, number: len(s.parts) + 1, line: r.line}
		s.byKey[key], s.parts = p, append(s.parts, p)
	}
	series := s.seriesOf(r)
	if link := [2]uint64{uint64(p.number), series}; !s.known[link] && len(s.known) < 4*mostHeld {
		s.known[link], p.series = true, append(p.series, series)
	}
	return p
}

// seriesOf leaves out the build, as a series does: tables of two builds may well be of two machines.
func (s *sectioner) seriesOf(r result) uint64 {
	series, hasDefaults := maphash.Comparable(s.seed, [4]string{r.Label, r.Lane, r.Metric, r.Run}), r.Conditions["runner"] == llamaBench
	for key, value := range r.Conditions {
		if class := receipts.ClassOf(key); (class == receipts.Workload || class == receipts.Machine) && (!hasDefaults || value != receipts.LlamaBenchDefault(key)) {
			series += maphash.Comparable(s.seed, [2]string{key, value})
		}
	}
	return series
}

// partBackends gives a lane to each backend of what is still one series. CUDA beside Vulkan is no change over time.
func (s *sectioner) partBackends() {
	var placed []*result
	for i := range s.held {
		if r := &s.held[i]; r.place != nil && r.Conditions["backends"] != "" && r.MeasuredAt == nil && r.format != formatHandKept {
			placed = append(placed, r)
		}
	}
	for _, series := range lo.GroupBy(placed, func(r *result) uint64 { return s.seriesOf(*r) }) {
		if lo.SomeBy(series, func(r *result) bool { return backendOf(r) != backendOf(series[0]) }) {
			for _, r := range series {
				r.Lane = strings.TrimSpace(r.Lane + " " + r.Conditions["backends"])
			}
		}
	}
}

// Release builds list RPC beside the backend that does the work.
var withoutRPC = strings.NewReplacer(",RPC", "", "+RPC", "", "RPC,", "")

func backendOf(r *result) string { return withoutRPC.Replace(r.Conditions["backends"]) }

func (s *sectioner) flush() error {
	s.held = s.figures.withoutSummaries(s.scanner, s.held)
	parts := lo.Map(s.held, func(r result, _ int) *part { return s.partOf(r) })
	for _, rivals := range rivalsAmong(s.parts) {
		s.name(rivals)
	}
	for i, r := range s.held {
		if p := parts[i]; p != nil {
			r.Conditions.Set(sectionKey, p.section)
			p.settled = true
		}
	}
	s.partBackends()
	for _, r := range s.held {
		if err := s.next(r); err != nil {
			return err
		}
	}
	clear(s.byPlace)
	if s.held = s.held[:0]; len(s.known) >= 3*mostHeld && len(s.parts) > 1 {
		s.byKey, s.parts, s.known = map[partKey]*part{}, nil, map[[2]uint64]bool{}
	}
	return nil
}

// rivalsAmong returns the groups of two or more parts that series connect.
func rivalsAmong(parts []*part) [][]*part {
	leaders, first := lo.Range(len(parts)), map[uint64]int{}
	leaderOf := func(i int) int {
		for ; leaders[i] != i; i = leaders[i] {
			leaders[i] = leaders[leaders[i]]
		}
		return i
	}
	for i, p := range parts {
		for _, series := range p.series {
			if other, known := first[series]; known {
				leaders[leaderOf(i)] = leaderOf(other)
			} else {
				first[series] = i
			}
		}
	}
	groups := lo.Filter(lo.PartitionBy(lo.Range(len(parts)), leaderOf), func(group []int, _ int) bool { return len(group) > 1 })
	return lo.Map(groups, func(group []int, _ int) []*part { return lo.Map(group, func(i, _ int) *part { return parts[i] }) })
}

// name gives each of the rivals the fewest captions that tell it from the others.
func (s *sectioner) name(rivals []*part) {
	usable, chosen := usableCaptions(rivals), map[*part][]caption{}
	if !choose(rivals, usable, chosen) {
		return
	}
	var names []string
	for _, p := range rivals {
		own := slices.DeleteFunc(slices.Clone(usable[p]), func(c caption) bool { return !slices.Contains(chosen[p], c) })
		if len(own) == 0 {
			// It has only what the others have too.
			own = lo.Subset(slices.DeleteFunc(slices.Clone(usable[p]), func(c caption) bool { return c.style > plain }), -1, 1)
		}
		if !p.settled {
			p.section = cmp.Or(strings.Join(lo.Uniq(lo.Map(own, func(c caption, _ int) string { return c.text })), ": "), "untitled")
			names = append(names, quoted(p.section))
		}
	}
	const shown = 4
	if names = lo.Uniq(names); len(names) > shown {
		names = append(names[:shown], "and "+strconv.Itoa(len(names)-shown)+" more")
	}
	if len(names) > 0 {
		s.scanner.remark(rivals[0].line, "results under other captions have the same conditions, so the condition %s keeps them apart: %s", sectionKey, strings.Join(names, ", "))
	}
}

// usableCaptions leaves out what is no sign of another experiment.
func usableCaptions(rivals []*part) map[*part][]caption {
	// Where "master" and "PR" have their commits, they are two builds of one series.
	builds, commitsTell := map[string]string{}, true
	for _, p := range rivals {
		named := strings.Join(lo.FilterMap(p.captions, func(c caption, _ int) (string, bool) { return c.gist, c.namesBuild() }), "\n")
		other, known := builds[p.commit]
		builds[p.commit], commitsTell = named, commitsTell && p.commit != "" && (!known || other == named)
	}
	// A command or a log that was not pasted is not one that differs.
	pasted := map[style]int{}
	for _, s := range []style{flag, programPath, loggedDevice, loggedBuild} {
		pasted[s] = lo.CountBy(rivals, func(p *part) bool { return countOf(s, p.captions) > 0 })
	}
	usable := map[*part][]caption{}
	for _, p := range rivals {
		usable[p] = slices.DeleteFunc(slices.Clone(p.captions), func(c caption) bool { return c.text == "" || pasted[c.style] == 1 || commitsTell && c.namesBuild() })
	}
	return usable
}

// choose splits the rivals by each one's best caption that not all of them have, and goes on
// where some are still alike. It reports whether there was any such caption.
func choose(rivals []*part, usable, chosen map[*part][]caption) (found bool) {
	counts := map[string]int{}
	for _, p := range rivals {
		for _, c := range lo.UniqBy(usable[p], func(c caption) string { return c.gist }) {
			counts[c.gist]++
		}
	}
	groups := lo.PartitionBy(rivals, func(p *part) string {
		own := slices.DeleteFunc(slices.Clone(usable[p]), func(c caption) bool { return counts[c.gist] == len(rivals) })
		if len(own) == 0 {
			return ""
		}
		// Sections go from the outside in, and other captions from the table up.
		best := lo.MinBy(own, func(a, b caption) bool {
			return a.style < b.style || a.style == b.style && a.style > summary && a.style <= plain
		})
		chosen[p], found = append(chosen[p], best), true
		return best.gist
	})
	for _, group := range groups {
		for _, still := range rivalsAmong(group) {
			if found {
				choose(still, usable, chosen)
			}
		}
	}
	return found
}
