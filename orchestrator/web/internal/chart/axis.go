package chart

import (
	"math"
	"slices"
	"strconv"
	"time"
)

// A Scale says how an axis spaces its values.
type Scale int

// The scales. A logarithmic one has no place for a value of 0 or less.
const (
	Linear Scale = iota
	// Log has its ticks at powers of ten.
	Log
	// Doubling is logarithmic, with its ticks at powers of two.
	Doubling
	// Time takes values made by At.
	Time
)

// At returns the value that stands for a moment on a Time axis.
func At(moment time.Time) float64 { return float64(moment.UnixMilli()) / 1000 }

// An Axis takes its range from what is drawn on it.
type Axis struct {
	// Title names the quantity and its unit.
	Title string
	Scale Scale
	// Include holds values that have to be in range though nothing is drawn at them.
	Include []float64
	// Whole keeps the ticks of a linear axis at whole numbers.
	Whole bool
}

// A Tick is a labelled place on an axis.
type Tick struct {
	At   Percent
	Text string
	// Minor ticks lose their text on a narrow screen.
	Minor bool
}

// A Percent is a distance from the left or the top of a chart, as a share of its size.
type Percent float64

func (p Percent) String() string { return p.number() + "%" }

func (p Percent) number() string {
	return strconv.FormatFloat(math.Round(float64(p)*100)/100, 'f', -1, 64)
}

// A ruler is an axis fitted to its values.
type ruler struct {
	Axis
	low, high float64 // after warp
	downward  bool
}

func (a Axis) caption() string {
	if a.Scale == Log {
		return a.Title + ", log scale"
	}
	return a.Title
}

func (a Axis) holds(value float64) bool { return !math.IsNaN(a.warp(value) * 0) }

func (a Axis) warp(value float64) float64 {
	switch a.Scale {
	case Log:
		return math.Log10(value)
	case Doubling:
		return math.Log2(value)
	default:
		return value
	}
}

// fit leaves the given share of the range free at each end.
func (a Axis) fit(values []float64, slack float64) ruler {
	r := ruler{Axis: a, low: math.Inf(1), high: math.Inf(-1)}
	for _, value := range slices.Concat(values, a.Include) {
		if a.holds(value) {
			r.low, r.high = min(r.low, a.warp(value)), max(r.high, a.warp(value))
		}
	}
	if r.low > r.high {
		r.low, r.high = 0, 1
	}
	pad := (r.high - r.low) * slack
	switch {
	case a.Scale == Time && r.high-r.low < 60:
		pad = 3600
	case a.Scale == Log || a.Scale == Doubling:
		pad = max(pad, 0.1)
	case a.Scale == Linear && r.high-r.low <= math.Abs(r.high)*1e-9:
		if pad = math.Abs(r.high) / 20; pad == 0 || a.Whole {
			pad = 1
		}
	}
	// An axis that starts at 0 shows no room for negative values.
	if a.Scale != Linear || r.low != 0 {
		r.low -= pad
	}
	r.high += pad
	return r
}

func (r ruler) place(value float64) Percent {
	share := min(1, max(0, (r.warp(value)-r.low)/(r.high-r.low)))
	if r.downward {
		share = 1 - share
	}
	return Percent(100 * share)
}

// ticks returns about so many ticks, or fewer.
func (r ruler) ticks(most int) (ticks []Tick) {
	add := func(value float64, text string) {
		if warped := r.warp(value); warped >= r.low && warped <= r.high {
			ticks = append(ticks, Tick{At: r.place(value), Text: text})
		}
	}
	switch {
	case r.Scale == Time:
		timeTicks(time.Unix(int64(r.low), 0), time.Unix(int64(r.high), 0), most, add)
	case r.Scale == Doubling && r.high-r.low < 1:
		linearTicks(math.Exp2(r.low), math.Exp2(r.high), most/2, false, add)
	case r.Scale == Doubling:
		stride := math.Ceil((r.high - r.low) / float64(most))
		for power := math.Ceil(r.low); power <= r.high; power += stride {
			add(math.Exp2(power), tickText(math.Exp2(power), math.Exp2(power)))
		}
	case r.Scale == Log:
		r.logTicks(most, add)
	default:
		linearTicks(r.low, r.high, most, r.Whole, add)
	}
	for i := range ticks {
		ticks[i].Minor = len(ticks) > 4 && i%2 == 1
	}
	return ticks
}

func (r ruler) logTicks(most int, add func(float64, string)) {
	decades := r.high - r.low
	if decades < 1 {
		linearTicks(math.Pow(10, r.low), math.Pow(10, r.high), most-1, false, add)
		return
	}
	multiples := []float64{1}
	if 3*decades <= float64(most) {
		multiples = []float64{1, 2, 5}
	}
	for power := math.Floor(r.low); power <= r.high; power += math.Ceil(decades / float64(most)) {
		for _, multiple := range multiples {
			value := multiple * math.Pow(10, power)
			add(value, tickText(value, value))
		}
	}
}

func linearTicks(low, high float64, most int, whole bool, add func(float64, string)) {
	least := (high - low) / float64(most)
	if whole {
		least = max(least, 1)
	}
	step := math.Pow(10, math.Floor(math.Log10(least)))
	for _, multiple := range []float64{1, 2, 5, 10} {
		if step*multiple >= least {
			step *= multiple
			break
		}
	}
	for i := range most + 1 {
		value := (math.Ceil(low/step) + float64(i)) * step
		add(value, tickText(value, step))
	}
}

// tickText writes as many digits as tell apart values that lie a step apart.
func tickText(value, step float64) string {
	size, magnitude := math.Abs(value), math.Floor(math.Log10(step)+1e-9)
	switch {
	case size < step/2:
		return "0"
	case value < 0:
		return "−" + tickText(size, step)
	case size >= 1e12 || size < 1e-4:
		return strconv.FormatFloat(value, 'g', int(math.Floor(math.Log10(size)+1e-9)-magnitude)+1, 64)
	}
	for _, prefix := range []struct {
		letter string
		size   float64
	}{{"G", 1e9}, {"M", 1e6}, {"k", 1e3}} {
		if scaled := math.Round(value) / prefix.size; size >= max(prefix.size, 1e4) && math.Mod(math.Round(value), prefix.size/10) == 0 && step >= prefix.size/10 {
			return strconv.FormatFloat(scaled, 'f', -1, 64) + prefix.letter
		}
	}
	return strconv.FormatFloat(value, 'f', int(max(0, -magnitude)), 64)
}

// timeTicks puts ticks at round times in the server's zone.
func timeTicks(from, to time.Time, most int, add func(float64, string)) {
	const day = 24 * time.Hour
	least := to.Sub(from) / time.Duration(most)
	year, month, date := from.Date()
	tick := func(moment time.Time, layout string) bool {
		add(At(moment), moment.Format(layout))
		return moment.Before(to)
	}
	for _, minutes := range []int{1, 5, 15, 30, 60, 180, 360, 720} {
		if time.Duration(minutes)*time.Minute < least {
			continue
		}
		for i := 0; ; i += minutes {
			moment, layout := time.Date(year, month, date, 0, i, 0, 0, time.Local), "15:04"
			if i%(24*60) == 0 {
				layout = "2 Jan"
			}
			if !tick(moment, layout) {
				return
			}
		}
	}
	for _, days := range []int{1, 2, 4, 7, 14} {
		if time.Duration(days)*day < least {
			continue
		}
		for tick(time.Date(year, month, date, 0, 0, 0, 0, time.Local), "2 Jan") {
			date += days
		}
		return
	}
	months, layout := 12*(1+(to.Year()-year)/most), "2006"
	for _, stride := range []time.Duration{6, 3, 2, 1} {
		if stride*31*day >= least {
			months, layout = int(stride), "Jan 2006"
		}
	}
	month = time.January
	for tick(time.Date(year, month, 1, 0, 0, 0, 0, time.Local), layout) {
		month += time.Month(months)
	}
}
