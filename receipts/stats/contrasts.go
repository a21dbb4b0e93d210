package stats

import "slices"

// Contrasts turns launches whose sides were each chosen by a coin into
// measurements of the difference between the sides.
//
// A launch is set against those before it, which were known before its coin
// fell. Whatever they left behind, such as heat, therefore counts for
// the candidate exactly as often as against it. In pairs of one launch a side it
// does not: each side follows the other three times in four.
type Contrasts struct {
	// Values are each the candidate less the base, plus noise that is symmetric about 0.
	Values []float64
	// gaps are the differences between neighbours of unlike sides, sorted.
	gaps []float64
	// recent are the latest launches, newest last.
	recent []sided
}

type sided struct{ sign, value float64 }

// window is how many of the latest launches a new one is set against.
const window = 5

// Add takes the next launch.
func (c *Contrasts) Add(candidate bool, value float64) {
	sign, before := Sign(candidate), len(c.recent)
	if n := len(c.gaps); before > 0 && n > 0 {
		// Any guess at the difference keeps the noise symmetric. A good one keeps it small.
		guess := (c.gaps[n/2] + c.gaps[(n-1)/2]) / 2
		var levels []float64
		for _, launch := range c.recent {
			levels = append(levels, launch.value-launch.sign*guess/2)
		}
		// The last launch follows drift, and the median resists a spike.
		c.Values = append(c.Values, sign*(2*value-levels[before-1]-Median(levels)))
	}
	if before > 0 && c.recent[before-1].sign == -sign {
		gap := sign * (value - c.recent[before-1].value)
		at, _ := slices.BinarySearch(c.gaps, gap)
		c.gaps = slices.Insert(c.gaps, at, gap)
	}
	c.recent = append(c.recent[max(0, before+1-window):], sided{sign, value})
}

// AddPair takes, in place of launches, a difference that was measured with both sides at once.
func (c *Contrasts) AddPair(difference float64) {
	c.Values, c.gaps = append(c.Values, difference), append(c.gaps, difference)
}

// Pause says that other work comes before the next launch, which is then only
// something to set the one after it against.
func (c *Contrasts) Pause() { c.recent = nil }

// Centre estimates the difference. It is NaN until unlike sides have been neighbours.
func (c *Contrasts) Centre() float64 {
	if len(c.Values) < fewestValues {
		return Median(c.gaps)
	}
	return Centre(c.Values)
}

// Sign is 1 for the candidate, and -1 for the base.
func Sign(candidate bool) float64 {
	if candidate {
		return 1
	}
	return -1
}
