package devices

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/benchd-dev/benchd/receipts"
)

const sampleInterval = 250 * time.Millisecond

// A Watch samples a target during one launch.
type Watch struct {
	host      *Host
	gpus      []*gpuWatch
	group     atomic.Int64
	began     time.Time
	cpuBefore cpuTimes
	stop      chan struct{}
	stopped   chan struct{}
	seen      Telemetry
}

type gpuWatch struct {
	GPU
	// before is from before the launch, and last the newest reading, taken at lastAt.
	before, last Reading
	lastAt       time.Time
	collectXids  func() []uint64
	tenants      tenants
	// samples are kept to the end, since only then is it known which processes were the launch's.
	samples []sample
	trace   trace
}

// A sample is the part of a Reading that has to wait for the launch's end.
type sample struct {
	// arrivals holds the bytes of each process that came after the launch began.
	arrivals         map[int]uint64
	usedGB, clockMHz *float64
	loaded, idle     bool
}

// Telemetry is what a Watch saw. A nil pointer was not reported.
type Telemetry struct {
	PeakMemGB, MaxTemperatureC *float64
	// MinClockMHz and MeanClockMHz are of the time in which the launch had the GPU at work.
	MinClockMHz, MeanClockMHz *float64
	// MinLimitW and MaxLimitW bound the power limit that was in force.
	MinLimitW, MaxLimitW *float64
	LimitMoved           bool
	// Neighbours counts the other processes that worked on the GPUs.
	Neighbours int
	Throttled  []string
	Xids       []uint64
	Lost       bool
	// HostBusy is the CPU time of the whole host, the launch included, and
	// Stolen what a hypervisor withheld. HostCPUs is 0 if they are not known.
	HostBusy, Stolen time.Duration
	HostCPUs         int
	// Readings are those of each GPU in turn.
	Readings []receipts.Reading

	energy []energySample
}

type energySample struct {
	at     time.Time
	joules float64
}

// Watch starts watching. Call it before the launch starts.
func (h *Host) Watch(target Target) *Watch {
	w := &Watch{host: h, began: time.Now(), cpuBefore: readCPUTimes(), stop: make(chan struct{}), stopped: make(chan struct{})}
	// Sums over some of a launch's GPUs would pass for those of all.
	if len(target.uuids()) < len(target.GPUs) || len(target.GPUs) == 0 {
		close(w.stopped)
		return w
	}
	for _, gpu := range target.GPUs {
		w.gpus = append(w.gpus, &gpuWatch{GPU: gpu, lastAt: w.began, collectXids: h.nvml.WatchXids(gpu), tenants: tenants{}})
	}
	w.sample()
	go func() {
		defer close(w.stopped)
		for last := false; !last; w.sample() {
			// Waking costs more than asking, so the watches of all GPUs wake together.
			select {
			case <-time.After(time.Until(time.Now().Truncate(sampleInterval).Add(sampleInterval))):
			case <-w.stop:
				last = true
			}
		}
	}()
	return w
}

// Follow tells the watch which process group is the launch.
func (w *Watch) Follow(group int) { w.group.Store(int64(group)) }

func (w *Watch) inGroup(pid int) bool {
	group, err := syscall.Getpgid(pid)
	return err == nil && int64(group) == w.group.Load()
}

func (w *Watch) sample() {
	var joules float64
	hasEnergy := true
	for _, gpu := range w.gpus {
		now, first := time.Now(), len(gpu.samples) == 0
		reading := w.host.nvml.Read(gpu.GPU, gpu.lastAt)
		if first {
			gpu.before = reading
		}
		gpu.trace.offer(gpu.Index, reading, w.began, now)
		gpu.tenants.note(reading, first, w.inGroup)
		gpu.samples = append(gpu.samples, gpu.sampleOf(reading))
		w.seen.Lost = w.seen.Lost || reading.Lost
		keep(&w.seen.MaxTemperatureC, reading.TemperatureC, math.Max)
		if limit := cmp.Or(reading.EnforcedLimitW, reading.PowerLimitW); limit != nil {
			keep(&w.seen.MinLimitW, limit, math.Min)
			keep(&w.seen.MaxLimitW, limit, math.Max)
			w.seen.LimitMoved = w.seen.LimitMoved || *limit != *cmp.Or(gpu.before.PowerLimitW, gpu.before.EnforcedLimitW, limit)
		}
		for _, reason := range reading.Throttled {
			lasting := reason != HardwareSlowdown || len(gpu.samples) > 2 && slices.Contains(gpu.last.Throttled, reason) && now.Sub(gpu.lastAt) > sampleInterval/2
			if lasting && !slices.Contains(w.seen.Throttled, reason) {
				w.seen.Throttled = append(w.seen.Throttled, reason)
			}
		}
		if hasEnergy = hasEnergy && reading.EnergyJ != nil; hasEnergy {
			joules += *reading.EnergyJ
		}
		gpu.last, gpu.lastAt = reading, now
	}
	if hasEnergy {
		w.seen.energy = append(w.seen.energy, energySample{time.Now(), joules})
	}
}

func (g *gpuWatch) sampleOf(reading Reading) sample {
	s := sample{arrivals: map[int]uint64{}, usedGB: reading.MemoryUsedGB, clockMHz: reading.ClockMHz, idle: reading.Idle}
	s.loaded = reading.LoadPct != nil && *reading.LoadPct >= busyPct
	for pid, bytes := range reading.Processes {
		if !g.tenants[pid].earlier {
			s.arrivals[pid] = bytes
		}
	}
	return s
}

// Stop ends the watch. Call it once the launch has ended.
func (w *Watch) Stop() Telemetry {
	close(w.stop)
	<-w.stopped
	after := readCPUTimes()
	w.seen.HostBusy, w.seen.Stolen, w.seen.HostCPUs = after.busy-w.cpuBefore.busy, after.stolen-w.cpuBefore.stolen, after.cpus
	memoryGB := map[int]float64{}
	var clocks []float64
	for _, gpu := range w.gpus {
		own := gpu.tenants.own(gpu.last)
		neighbours := gpu.tenants.neighbours(own, gpu.before)
		w.seen.Neighbours += neighbours
		w.seen.Readings = append(w.seen.Readings, gpu.trace.readings...)
		w.seen.Xids = append(w.seen.Xids, gpu.collectXids()...)
		for i, s := range gpu.samples {
			memoryGB[i] += gpu.ownMemoryGB(s, own, neighbours == 0)
		}
		clocks = append(clocks, gpu.workingClocks(own)...)
	}
	for _, gb := range memoryGB {
		if gb > 0 {
			keep(&w.seen.PeakMemGB, &gb, math.Max)
		}
	}
	if len(clocks) > 0 {
		sum := 0.0
		for _, clock := range clocks {
			sum += clock
		}
		w.seen.MinClockMHz, w.seen.MeanClockMHz = new(slices.Min(clocks)), new(math.Round(sum/float64(len(clocks))))
	}
	slices.Sort(w.seen.Throttled)
	return w.seen
}

func keep(extreme **float64, value *float64, choose func(a, b float64) float64) {
	switch {
	case value == nil:
	case *extreme == nil:
		*extreme = new(*value)
	default:
		**extreme = choose(**extreme, *value)
	}
}

func (s sample) bytesOf(own map[int]bool) (bytes uint64, present bool) {
	for pid := range own {
		used, there := s.arrivals[pid]
		bytes, present = bytes+used, present || there
	}
	return bytes, present
}

// ownMemoryGB returns what the launch used, or 0 if that cannot be told.
func (g *gpuWatch) ownMemoryGB(s sample, own map[int]bool, alone bool) float64 {
	bytes, _ := s.bytesOf(own)
	if bytes == 0 && alone && s.usedGB != nil && g.before.MemoryUsedGB != nil {
		return max(0, *s.usedGB-*g.before.MemoryUsedGB)
	}
	return float64(bytes) / receipts.BytesPerGB
}

// workingClocks leaves out the samples from before and after the launch, and
// those from while it loaded its model, going by each sign of work that the
// driver gave at all. Without any, there are none.
func (g *gpuWatch) workingClocks(own map[int]bool) (clocks []float64) {
	working, told := g.samples[1:len(g.samples)-1], false
	for _, sign := range []func(sample) bool{
		func(s sample) bool { _, present := s.bytesOf(own); return present },
		func(s sample) bool { return s.loaded },
		func(s sample) bool { return !s.idle },
	} {
		if slices.ContainsFunc(working, sign) {
			working, told = slices.DeleteFunc(slices.Clone(working), func(s sample) bool { return !sign(s) }), true
		}
	}
	for _, s := range working {
		if told && s.clockMHz != nil {
			clocks = append(clocks, *s.clockMHz)
		}
	}
	return clocks
}

// Joules returns the energy that the GPUs used during the launch, or nil.
func (t Telemetry) Joules() *float64 {
	if len(t.energy) < 2 {
		return nil
	}
	return new(t.energy[len(t.energy)-1].joules - t.energy[0].joules)
}

// JoulesBetween returns the energy of a part of the launch, or nil if that is
// too short for the sampling to resolve.
func (t Telemetry) JoulesBetween(from, to time.Time) *float64 {
	if len(t.energy) < 2 || to.Sub(from) < 2*sampleInterval {
		return nil
	}
	at := func(moment time.Time) float64 {
		i, _ := slices.BinarySearchFunc(t.energy, moment, func(s energySample, moment time.Time) int { return s.at.Compare(moment) })
		i = min(max(i, 1), len(t.energy)-1)
		a, b := t.energy[i-1], t.energy[i]
		return a.joules + (b.joules-a.joules)*min(1, max(0, moment.Sub(a.at).Seconds()/b.at.Sub(a.at).Seconds()))
	}
	return new(at(to) - at(from))
}
