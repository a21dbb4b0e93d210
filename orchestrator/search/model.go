package search

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/benchd-dev/benchd/receipts/stats"
)

// A model is a Gaussian process. The logarithm of a launch's value is the sum of
// an effect of each key, of each combination of keys and of the cell alone, a
// drift that neighbouring launches share, and noise. How large each part is, it
// learns from the launches.
type model struct {
	space Space
	// levels counts the values of each key.
	levels []int
	points []point
	// spreads are the standard deviations of the parts, in the order of the constants below.
	spreads []float64
	// known is nil once a launch has made it stale.
	known *belief
}

const (
	noise = iota
	drift
	alone
	// overall sets the combinations against the keys: two keys together have the product of their spreads, divided by it.
	overall
	firstKey
)

// usualSpreads are where learning starts, and what it is drawn to. The last is each key's.
var usualSpreads = [...]float64{noise: 0.02, drift: 0.02, alone: 0.01, overall: 0.1, firstKey: 0.06}

const (
	// driftLaunches is the time over which drift is forgotten.
	driftLaunches = 20.0
	// leastSpread keeps the covariance invertible when a metric has no noise.
	leastSpread = 0.002
	// tails are the degrees of freedom of the noise, which has spikes.
	tails = 4.0
)

type point struct {
	cell, time int
	Result
	// stray multiplies the variance of its noise. It is large for a spike.
	stray float64
}

func newModel(space Space) *model {
	m := &model{space: space, levels: make([]int, len(space.Ordered)), spreads: slices.Clone(usualSpreads[:firstKey])}
	for key := range m.levels {
		for _, values := range space.Cells {
			m.levels[key] = max(m.levels[key], values[key]+1)
		}
		m.spreads = append(m.spreads, usualSpreads[firstKey])
	}
	return m
}

func (m *model) add(cell, time int, r Result) {
	m.points, m.known = append(m.points, point{cell, time, r, 1}), nil
	scores, _ := m.scores()
	// The spreads settle, and take most of the work.
	if n := len(m.points); n >= 4 && n%(1+n/16) == 0 {
		m.learn(scores)
	}
	_, weights := m.solve(scores)
	for i := range m.points {
		p := &m.points[i]
		residual := m.spreads[noise] * p.stray * weights.AtVec(i) // in standard deviations
		p.stray = (tails + 0.5 + residual*residual) / (tails + 1)
	}
}

// scores returns the values so that higher is better and their mean is 0, and the way back.
// Values that are not all positive have no logarithms, and are scaled instead.
func (m *model) scores() (scores []float64, value func(score float64) float64) {
	to, from, size, sign := math.Log, math.Exp, leastSpread, 1.0
	for _, p := range m.points {
		if size = max(size, math.Abs(p.Value)); p.Value <= 0 {
			to, from = func(v float64) float64 { return v / size }, func(v float64) float64 { return v * size }
		}
		if p.Lower {
			sign = -1
		}
	}
	for _, p := range m.points {
		scores = append(scores, sign*to(p.Value))
	}
	mean := floats.Sum(scores) / float64(max(1, len(scores)))
	floats.AddConst(-mean, scores)
	return scores, func(score float64) float64 { return from(sign * (score + mean)) }
}

// kernel returns the covariance of two cells' true scores, before any launch.
func (m *model) kernel() func(a, b int) float64 {
	whole, own := m.spreads[overall]*m.spreads[overall], m.spreads[alone]*m.spreads[alone]
	// factors holds, for each key, what two values so far apart multiply the covariance by.
	factors := make([][]float64, len(m.levels))
	for key, count := range m.levels {
		for apart := range count {
			alike := 0.0
			if distance := 4 * float64(apart) / float64(count); apart == 0 || m.space.Ordered[key] {
				alike = (1 + distance) * math.Exp(-1.5*distance)
			}
			factors[key] = append(factors[key], 1+alike*m.spreads[firstKey+key]*m.spreads[firstKey+key]/whole)
		}
	}
	return func(a, b int) float64 {
		covariance, other := whole, m.space.Cells[b]
		for key, value := range m.space.Cells[a] {
			covariance *= factors[key][max(value-other[key], other[key]-value)]
		}
		if a == b {
			covariance += own
		}
		return covariance
	}
}

// solve factorizes the launches' covariance, and returns the scores divided by it.
func (m *model) solve(scores []float64) (*mat.Cholesky, *mat.VecDense) {
	n, kernel := len(m.points), m.kernel()
	shared := make([]float64, m.points[n-1].time+1)
	for apart := range shared {
		shared[apart] = m.spreads[drift] * m.spreads[drift] * math.Exp(-float64(apart)/driftLaunches)
	}
	covariance := make([]float64, n*n)
	for i, p := range m.points {
		for j := i; j < n; j++ {
			covariance[i*n+j] = kernel(p.cell, m.points[j].cell) + shared[m.points[j].time-p.time]
		}
		// The small factor outweighs rounding, so that the factorization cannot fail.
		covariance[i*n+i] = covariance[i*n+i]*(1+1e-9) + m.spreads[noise]*m.spreads[noise]*p.stray
	}
	var factor mat.Cholesky
	var weights mat.VecDense
	factor.Factorize(mat.NewSymDense(n, covariance))
	_ = factor.SolveVecTo(&weights, mat.NewVecDense(n, scores)) // it only warns of rounding
	return &factor, &weights
}

// learn moves each spread in turn, for as long as that makes the launches more likely.
func (m *model) learn(scores []float64) {
	const step = 1.5
	likelihood := func() float64 {
		factor, weights := m.solve(scores)
		surprise := floats.Dot(scores, weights.RawVector().Data) + factor.LogDet()
		for part, spread := range m.spreads {
			surprise += math.Pow(math.Log(spread/usualSpreads[min(part, firstKey)]), 2)
		}
		return -surprise
	}
	best := likelihood()
	for part := range m.spreads {
		for _, by := range []float64{step, 1 / step} {
			start := m.spreads[part]
			for kept := start; ; kept = m.spreads[part] {
				m.spreads[part] = max(kept*by, leastSpread)
				now := likelihood()
				if !(now > best) {
					m.spreads[part] = kept
					break
				}
				best = now
			}
			if m.spreads[part] != start {
				break
			}
		}
	}
}

// A belief is what the launches say of every cell's true score.
type belief struct {
	means  []float64
	kernel func(a, b int) float64
	// explained has a row for each cell. The product of two is the part of their covariance that the launches have removed.
	explained [][]float64
	// value returns a cell's in the metric's own unit.
	value func(cell int) float64
}

func (m *model) belief() *belief {
	if m.known != nil {
		return m.known
	}
	scores, value := m.scores()
	cells, n := len(m.space.Cells), len(m.points)
	b := &belief{means: make([]float64, cells), kernel: m.kernel(), explained: make([][]float64, cells)}
	level := 0.0
	b.value = func(cell int) float64 { return value(b.means[cell] + level) }
	if m.known = b; n == 0 {
		return b
	}
	factor, weights := m.solve(scores)
	across := mat.NewDense(n, cells, nil)
	for i, p := range m.points {
		row := across.RawRowView(i)
		for cell := range row {
			row[cell] = b.kernel(p.cell, cell)
		}
		floats.AddScaled(b.means, weights.AtVec(i), row)
	}
	var upper mat.TriDense
	factor.UTo(&upper)
	_ = upper.SolveTo(across, true, across) // it only warns of rounding
	for cell := range cells {
		b.explained[cell] = mat.Col(nil, cell, across)
	}
	// Values are given at the drift's usual level.
	for i, p := range m.points {
		scores[i] -= b.means[p.cell]
	}
	level = stats.Median(scores)
	return b
}

func (b *belief) covariance(one, other int) float64 {
	return b.kernel(one, other) - floats.Dot(b.explained[one], b.explained[other])
}

func (b *belief) variance(cell int) float64 { return b.covariance(cell, cell) }

// difference returns how far one cell is ahead of the other, and the standard deviation of that.
func (b *belief) difference(one, other int) (lead, doubt float64) {
	return b.means[one] - b.means[other], math.Sqrt(max(1e-12, b.variance(one)+b.variance(other)-2*b.covariance(one, other)))
}

// isBehind asks for more than the usual two standard deviations, since the winner was picked for being ahead.
func (b *belief) isBehind(cell, winner int, marginPct float64) bool {
	lead, doubt := b.difference(winner, cell)
	return lead > max(2.5*doubt, math.Log1p(marginPct/100))
}
