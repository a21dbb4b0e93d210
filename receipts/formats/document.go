package formats

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
)

const (
	// mostCaptions bounds the captions above one table, and the depth of sections.
	mostCaptions = 24
	// mostProse is how many lines of prose may part a command from output that does not name its model.
	mostProse = 8
)

// A document follows the lines that are no results: its sections, and the
// captions, commands and build lines that wait for the table they belong to.
type document struct {
	// sections are the open headings and <details>, outermost first.
	sections []caption
	// fresh captions have come since the last table, and carried ones stood above it.
	fresh, carried []caption
	// titled has, for each path of titles, how many sections had it and the line of the last.
	titled map[string][2]int
	// breaks counts the signs that something new begins, such as a heading or a command.
	breaks, breaksAtCommand int

	commands [programs]statement[*command]
	build    statement[[]string]
	// lastCommands are those of each program's last table.
	lastCommands [programs]*command
	// uncommanded is set if the section has a table that no command stood above.
	uncommanded bool
	log         llamaLog

	// fences counts the lines that open or close a block of code.
	fences int
	// previous is the last line that is not blank, and continued the start of a command that it did not finish.
	previous  line
	continued string
}

// A statement is a command or a build line. It holds for the next table, or,
// if it stands above that table's heading, for the rest of its section.
type statement[T any] struct {
	value T
	made  bool
	// depth is that of its section, and prose counts the lines since.
	depth, prose int
	shared, used bool
	// trails is set if it came after a table that had none, and may be that table's.
	trails bool
	// rivalled is set if it replaced an unused one, so it holds only for a table right below it.
	rivalled bool
}

// leave tells the statement that the sections deeper than depth have ended.
func (s *statement[T]) leave(depth int) {
	if s.depth > depth && (s.used || s.trails) {
		*s = statement[T]{}
	}
	s.depth = min(s.depth, depth)
}

// pass tells the statement of a caption below it.
func (s *statement[T]) pass(c caption) {
	switch titles := c.isTitle() || namesBuild(c.text); {
	case s.rivalled && !s.used && c.isTitle():
		*s = statement[T]{}
	case titles && !s.used:
		s.shared = true
	}
}

func (s *statement[T]) take() T {
	value := s.value
	if s.used = true; !s.shared {
		*s = statement[T]{}
	}
	return value
}

// A place is what the document says about one table, or one run of a program.
type place struct {
	captions []caption
	// command is nil if there is none, or several that could be the one.
	command *command
}

// settings returns what the command says, which must not be changed.
func (p *place) settings() llamaRow {
	if p.command == nil {
		return nil
	}
	return p.command.settings
}

var (
	detailsTag = pattern(`(?i)</?details\b[^>]*>|<summary\b[^>]*>(.*?)(?:</summary>|$)`)
	flagOrEnv  = pattern(`(?:^|[\s(` + "`" + `])(?:--?[a-z]|[A-Z_]{4,}=)`)
)

func (d *document) isFenced() bool { return d.fences%2 == 1 }

// read takes a line that no format has claimed.
func (d *document) read(l line) {
	text := strings.TrimSpace(l.text)
	adjacent := d.previous.number == l.number-1
	switch {
	case strings.HasPrefix(text, "```") && strings.Count(text, "```") == 1:
		d.fences, d.log.model = d.fences+1, ""
	case text[0] == '<' && detailsTag().MatchString(text):
		d.readDetails(text, l.number)
	case isRule(text) && adjacent && len(d.fresh) > 0 && d.fresh[len(d.fresh)-1].line == l.number-1:
		underlined := d.fresh[len(d.fresh)-1]
		d.fresh, underlined.style = d.fresh[:len(d.fresh)-1], banner
		d.add(underlined)
	case isRule(text):
	default:
		c, ok := captionOf(text, adjacent && isRule(strings.TrimSpace(d.previous.text)))
		if c.line = l.number; c.style == heading && d.isFenced() {
			c.style = comment
		}
		if ok {
			d.add(c)
		}
	}
}

func (d *document) readDetails(text string, line int) {
	for _, tag := range detailsTag().FindAllStringSubmatch(text, mostCaptions) {
		switch name := strings.ToLower(tag[0]); {
		case strings.HasPrefix(name, "<details"):
			d.sections = append(d.sections[:min(len(d.sections), mostCaptions)], caption{style: summary})
		case strings.HasPrefix(name, "</details"):
			d.leave(d.innermostDetails())
		default:
			c := newCaption(tag[1], summary)
			c.line = line
			if at := d.innermostDetails(); at < len(d.sections) {
				d.sections[at] = c
			} else {
				d.fresh = append(d.fresh[:min(len(d.fresh), mostCaptions)], c)
			}
			d.announce(c)
		}
	}
}

// innermostDetails returns the index of the last open <details>, or the number of sections.
func (d *document) innermostDetails() int {
	for at, c := range slices.Backward(d.sections) {
		if c.style == summary {
			return at
		}
	}
	return len(d.sections)
}

func (d *document) leave(depth int) {
	d.sections = d.sections[:depth]
	for i := range d.commands {
		d.commands[i].leave(depth)
	}
	d.build.leave(depth)
}

func (d *document) add(c caption) {
	if c.style != heading {
		if len(d.fresh) == mostCaptions {
			d.fresh = slices.Delete(d.fresh, mostCaptions/2, mostCaptions/2+1)
		}
		d.fresh = append(d.fresh, c)
		d.announce(c)
		return
	}
	depth := len(d.sections)
	for depth > 0 && d.sections[depth-1].style == heading && d.sections[depth-1].level >= c.level {
		depth--
	}
	d.leave(min(depth, mostCaptions))
	d.sections, d.carried, d.uncommanded, d.log.model = append(d.sections, c), nil, false, ""
	// Words above a heading count only where the headings are alike.
	for i := range d.fresh {
		if d.fresh[i].style <= plain {
			d.fresh[i].style = aside
		}
	}
	d.announce(c)
}

func (d *document) announce(c caption) {
	if c.isTitle() {
		d.breaks++
	}
	if d.build.made {
		d.build.pass(c)
	}
	for i := range d.commands {
		waiting := &d.commands[i]
		if !waiting.made {
			continue
		}
		if waiting.pass(c); !d.isFenced() && c.style <= plain {
			waiting.prose++
		}
		// A caption that names a flag says that the command has changed.
		if waiting.used && flagOrEnv().MatchString(c.text) || program(i) != llamaBenchProgram && waiting.prose > mostProse {
			*waiting = statement[*command]{}
		}
	}
}

// state takes a command. Of two in a row, either could be the next table's.
func (d *document) state(c *command) {
	last := d.commands[c.program]
	next := statement[*command]{value: c, made: true, depth: len(d.sections), trails: d.uncommanded}
	if next.rivalled = last.made && !last.used; next.rivalled && d.breaks == d.breaksAtCommand && !c.repeats(last.value) {
		next.value = nil
	}
	d.breaks++
	d.breaksAtCommand, d.commands[c.program], d.log.model = d.breaks, next, ""
}

// open returns the place of a table, or of a program's output, that begins here.
// columns are the settings that it shows itself.
func (d *document) open(p program, columns ...string) *place {
	// Only llama-bench's rows show whether a command that was used before is theirs too.
	if d.commands[p].used && p != llamaBenchProgram && !slices.ContainsFunc(slices.Concat(d.sections[max(len(d.sections)-1, 0):], d.fresh), caption.namesBuild) {
		d.commands[p] = statement[*command]{}
	}
	here := &place{command: d.commands[p].take()}
	d.uncommanded = d.uncommanded || here.command == nil

	d.carried, d.fresh = carriedOver(d.carried, tidied(d.fresh)), nil
	here.captions = slices.DeleteFunc(slices.Concat(d.sections, d.carried), func(c caption) bool { return c.text == "" })
	here.captions = append(here.captions, d.occurrence()...)
	if here.command != nil {
		d.lastCommands[p] = here.command
	}
	if last := d.lastCommands[p]; last != nil {
		here.captions = append(here.captions, last.captions(columns)...)
	}
	return here
}

// occurrence numbers the innermost section among those of the same titles that have results.
func (d *document) occurrence() []caption {
	inner := lo.LastOrEmpty(d.sections)
	if inner.text == "" || inner.isPackage() || len(d.titled) > mostHeld {
		return nil
	}
	path := strings.Join(lo.Map(d.sections, func(c caption, _ int) string { return c.gist }), "\n")
	if d.titled == nil {
		d.titled = map[string][2]int{}
	}
	count := d.titled[path][0]
	if d.titled[path][1] != inner.line {
		count++
	}
	d.titled[path] = [2]int{count, inner.line}
	text := fmt.Sprintf("%s (%d)", inner.text, count)
	return []caption{{text: text, gist: text, style: occurrence}}
}

// carriedOver returns the captions of a table, given those of the last one and those since. Each takes
// the place of the last of its style, so in "Card A, before, table, after, table" the card stays.
func carriedOver(last, fresh []caption) (captions []caption) {
	for i, old := range last {
		if len(fresh) == 0 || old.style != aside && countOf(old.style, last[i:]) > countOf(old.style, fresh) {
			captions = append(captions, old)
		}
	}
	return append(captions[max(len(captions)-mostCaptions, 0):], fresh...)
}

func countOf(s style, captions []caption) int {
	return lo.CountBy(captions, func(c caption) bool { return c.style == s })
}

// within returns the place of a further row of the output at current. Logs come between
// rows, so mere words begin a new place only above a row that repeats an earlier one.
func (d *document) within(current *place, p program, repeats bool, columns ...string) *place {
	titled := slices.ContainsFunc(d.fresh, caption.isTitle)
	moved := current == nil || len(d.sections) > 0 && d.sections[len(d.sections)-1].text != "" && !slices.Contains(current.captions, d.sections[len(d.sections)-1])
	if moved || titled || repeats && len(d.fresh) > 0 || d.commands[p].made && !d.commands[p].used {
		return d.open(p, columns...)
	}
	d.fresh = d.fresh[:0]
	return current
}
