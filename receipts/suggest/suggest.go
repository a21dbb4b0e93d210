// Package suggest finds what a user probably meant to type.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	longestWord = 200
	mostListed  = 40
)

// Hint completes an error about a word that is not among the known ones. It
// names the nearest if one is near, and otherwise lists them.
func Hint(word string, known []string) string {
	known = slices.Compact(slices.Sorted(slices.Values(known)))
	if nearest, ok := nearest(word, known); ok {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) == 0 {
		return "there is none to choose from"
	}
	if len(known) > mostListed {
		known = append(known[:mostListed], "…")
	}
	return "choose from " + strings.Join(known, ", ")
}

// withoutJoints makes Q4_KM nearer to Q4_K_M than to Q4_K.
var withoutJoints = strings.NewReplacer("_", "", "-", "")

func nearest(word string, known []string) (best string, ok bool) {
	if word == "" || len(word) > longestWord {
		return "", false
	}
	word = strings.ToLower(word)
	least := len(word)/3 + 2
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		// "threads" for n_threads and "flash_attention" for flash_attn are far
		// apart by edits, yet plain to a reader.
		if len(word) > 3 && strings.Contains(lower, word) || len(lower) > 5 && strings.HasPrefix(word, lower[:len(lower)-1]) {
			distance = min(distance, 2)
		}
		if withoutJoints.Replace(word) == withoutJoints.Replace(lower) {
			distance = 0
		}
		if distance < least && distance < len(word) {
			best, least, ok = candidate, distance, true
		}
	}
	return best, ok
}
