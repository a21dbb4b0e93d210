package report

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var digitsOrOthers = regexp.MustCompile(`\d+|\D+`)

// inNaturalOrder compares texts so that "batch=2" comes before "batch=16".
func inNaturalOrder(a, b string) int {
	if a == b {
		return 0
	}
	return slices.CompareFunc(digitsOrOthers.FindAllString(a, -1), digitsOrOthers.FindAllString(b, -1), func(a, b string) int {
		if strings.Trim(a+b, "0123456789") == "" {
			return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
		}
		return cmp.Compare(a, b)
	})
}
