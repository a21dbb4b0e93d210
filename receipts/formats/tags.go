package formats

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/benchd-dev/benchd/receipts"
)

// ParseTags reads each key=value into the conditions for Options.Tags.
// isCredential picks those that must not be stored.
func ParseTags(tags []string, isCredential func(key, value string) bool) (receipts.Conditions, error) {
	conditions := receipts.Conditions{}
	for _, tag := range tags {
		key, value, _ := strings.Cut(tag, "=")
		key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)
		switch err := receipts.CheckKey(key); {
		case err != nil:
			return nil, fmt.Errorf("a tag: %w", err)
		case value == "":
			return nil, fmt.Errorf("the tag %s has no value; write it as key=value", key)
		case isCredential(key, value):
			return nil, fmt.Errorf("the tag %q looks like it holds a password or a token, which would be stored in receipts", key)
		}
		conditions[key] = LlamaBenchSetting(key, value)
	}
	return conditions, nil
}

// CheckSweep says why a name cannot be Options.Sweep, or returns nil.
func CheckSweep(name string) error {
	if len(name) > longestName || name != strings.TrimSpace(name) || name != receipts.Storable(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s cannot name a sweep; use up to %d bytes, with no control characters and no spaces at the ends", quoted(name), longestName)
	}
	return nil
}
