package formats

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// keyInParent names the field that holds a value's own key, which is exact unless
// the value is an array. No JSON key is in upper case by then.
const keyInParent = "KEY"

var (
	// A harness's fields with these words in their names say when and how a launch went, not what it was.
	observedByHarness = pattern(`(?:^|_)(?:time|timestamp|ts|date|at|utc|start|started|end|ended|finished|duration|elapsed|wall|seconds|sec|s|ms|ns|` +
		`peak|delta|avg|mean|median|stddev|max|min|temp|tps|value|id|uuid|pid|run|rep|repeat|round|trial|iter|iteration|index|seq|noisy|` +
		`cmd|command|args|argv|path|file|dir|log|stdout|stderr|rc|returncode|code|ok|success|status|error)(?:_|$)`)
	// These say what it was, in spite of such a word.
	setByHarness = pattern(`^(?:model|config|variant|case|profile|gpu|device|host|machine|node)_(?:id|index|uuid)$|^extra_args$|` +
		`^(?:max|min)_(?:ctx|context|threads|batch|layers|tokens)(?:_|$)|^env\.`)
	// settingsObjects hold what was set, where other objects beside a row hold what was seen.
	settingsObjects = []string{"env", "config", "settings", "params", "parameters", "options", "tags"}
	// aboutTheFile are fields that describe a document and none of its results.
	aboutTheFile = []string{"title", "name", "description", "version", "schema", "schema_version", "count", "total", "generated", "source", "author"}
)

// harnessFields returns what an object says about the results inside it.
func harnessFields(members []member) (fields []field) {
	for _, m := range members {
		switch {
		case m.value.Type != gjson.JSON && !wrapsLlamaBench(m.value.Str):
			fields = append(fields, m.field())
		case m.value.IsObject() && slices.Contains(settingsObjects, m.name) && !holdsResults(m):
			for _, setting := range membersOf(m.value) {
				if m.name == "env" {
					setting.name = "env." + setting.name
				}
				if !setting.value.IsObject() {
					fields = append(fields, setting.field())
				}
			}
		}
	}
	return fields[:min(len(fields), mostConditions/2)]
}

func holdsResults(m member) bool {
	return wrapsLlamaBench(m.value.Raw) || m.value.IsArray() && strings.Contains(m.value.Raw, `"tok_per_sec"`)
}

var meanRate = pattern(`avg_ts\\?": ?([\d.]+)`)

// groupsOf returns the members that hold results of their own. A harness may
// also keep a copy of some, as its raw output or its best row.
func groupsOf(members []member) map[string]bool {
	holders := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !holdsResults(m) })
	if len(holders) < 2 {
		return nil
	}
	groups, rates := map[string]bool{}, map[float64]bool{}
	for _, m := range holders {
		var own []float64
		for _, parts := range meanRate().FindAllStringSubmatch(m.value.Raw, -1) {
			number, _ := strconv.ParseFloat(parts[1], 64) // what is no number refuses the file later
			own = append(own, number)
		}
		if !slices.ContainsFunc(own, func(number float64) bool { return rates[number] }) {
			groups[m.name] = true
		}
		for _, number := range own {
			rates[number] = true
		}
	}
	return groups
}

func isHarnessCondition(key string) bool {
	return !observedByHarness().MatchString(key) || setByHarness().MatchString(key)
}

func isUsable(f field, key string) bool {
	return f.name != keyInParent && f.text != "" && key != "" && len(f.text) <= longestName && !mayBeSecret(key, f.text)
}

// addHarness adds what a harness wrote around a row. The row's own word stands.
func (r *result) addHarness(fields []field) {
	for _, f := range slices.Backward(fields) {
		switch key := keyOf(f.name); {
		case !isUsable(f, key), r.Conditions[key] != "":
		case key == "label":
			r.Label = cmp.Or(r.Label, f.text)
		case key == "note":
			r.Note = cmp.Or(r.Note, f.text)
		case key == "hostname" && r.Conditions["host"] == "":
			r.Conditions["host"] = f.text
		case isHarnessCondition(key):
			r.Conditions[conditionKey(key)] = f.text
		case f.exact:
			// Texts are left out: one that differs in every row would be stored for each.
			if number, err := strconv.ParseFloat(f.text, 64); err == nil {
				r.observe("harness."+key, number)
			}
		}
	}
}

// inherited adds to a hand-kept row what the objects around it say for all their rows.
func inherited(row, around []field) []field {
	for _, f := range slices.Backward(around) {
		key := keyOf(f.name)
		if !isUsable(f, key) || slices.Contains(aboutTheFile, key) {
			continue
		}
		f.name = cmp.Or(handAliases[key], key)
		own := slices.ContainsFunc(row, func(other field) bool { return other.name == f.name })
		if !own && (f.name == "measured_at" || f.name == "run" || isHarnessCondition(f.name)) {
			row = append(row, f)
		}
	}
	return row
}

// sectionWithin names a group of results after the groups around it.
func sectionWithin(around []field, name string) string {
	for _, f := range slices.Backward(around) {
		if f.name == sectionKey {
			return f.text + "/" + name
		}
	}
	return name
}

// setUsersOwn makes a condition of a key that a user chose. What the format itself says stands.
func (r *result) setUsersOwn(f field) {
	if key := conditionKey(keyOf(f.name)); isUsable(f, key) && r.Conditions[key] == "" {
		r.Conditions[key] = f.text
	}
}
