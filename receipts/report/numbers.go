package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts"
)

// Number shows about four digits of a value, and nothing for one that is unknown.
func Number(value *float64) string {
	if value == nil {
		return ""
	}
	size := math.Abs(*value)
	if size < 1000 || size >= 1e15 {
		return strconv.FormatFloat(*value, 'g', 4, 64)
	}
	digits := strconv.FormatFloat(size, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	if *value < 0 {
		return "-" + digits
	}
	return digits
}

// Exact writes every digit of a value, and nothing for one that is unknown.
func Exact(value *float64) string {
	if value == nil {
		return ""
	}
	return strconv.FormatFloat(*value, 'f', -1, 64)
}

func formatted(format string, value *float64) string {
	if value == nil {
		return ""
	}
	return fmt.Sprintf(format, *value)
}

// Duration shows a length of time no more exactly than an estimate deserves.
func Duration(d time.Duration) string {
	if d >= 10*time.Minute {
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return max(d.Round(time.Second), time.Second).String()
}

// Count writes "1 run" or "2 runs".
func Count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "ch"):
		noun += "e"
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func unit(metric string) string {
	if metric == receipts.TokensPerSecond {
		return "t/s"
	}
	return metric
}
