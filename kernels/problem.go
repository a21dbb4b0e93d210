// Package kernels holds benchd's attention kernels and says how to run them.
//
// A [Problem] on a [Device] gives a [Plan]: buffers to allocate and fill, and
// kernels to launch. The package calls no driver. Whoever executes the plan
// hands the output to [Problem.Check], which compares it with float64.
package kernels

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Backend is a way to compute attention.
type Backend string

// The backends.
const (
	Math         Backend = "math"
	MemEfficient Backend = "mem_efficient"
	Flash        Backend = "flash"
	FlashHopper  Backend = "flash_hopper"
	Paged        Backend = "paged"
)

// Backends lists every backend.
var Backends = []Backend{Math, MemEfficient, Flash, FlashHopper, Paged}

// Problem is one attention computation: softmax(scale·QKᵀ)·V for each head of
// each sequence. Start from [Default].
type Problem struct {
	Backend   Backend   `json:"attention"`
	Precision Precision `json:"precision"`
	Batch     int       `json:"batch"`
	Heads     int       `json:"heads"`
	// KVHeads divides Heads. 0 means as many as Heads.
	KVHeads  int `json:"kv_heads"`
	QueryLen int `json:"query_len"`
	KVLen    int `json:"kv_len"`
	HeadDim  int `json:"head_dim"`
	// Causal aligns bottom-right: the last query sees every key. A query that
	// sees no key gives zeros.
	Causal bool `json:"causal"`
	// Scale multiplies the logits. 0 means 1/√HeadDim.
	Scale float64 `json:"scale"`
	// BlockQ, BlockKV and Stages make a [Tile]. Each may be [Auto].
	BlockQ  int `json:"block_q"`
	BlockKV int `json:"block_kv"`
	Stages  int `json:"stages"`

	// Only Paged reads the three limits of the page table.
	PageSize        int `json:"page_size"`
	MaxBlocksPerSeq int `json:"max_blocks_per_seq"`
	MaxNumSeqs      int `json:"max_num_seqs"`
	// Ragged spreads the sequences' lengths evenly from KVLen down to KVLen/Batch.
	Ragged bool `json:"ragged"`
}

// DefaultBlock is the default of BlockQ and BlockKV. It is in the names of stored series, so it cannot become Auto.
const DefaultBlock = 64

// Default returns the problem with every setting at its default.
func Default() Problem {
	return Problem{
		Backend: Flash, Precision: FP16, Batch: 1, Heads: 8, QueryLen: 1, KVLen: 1024, HeadDim: 64, Causal: true,
		BlockQ: DefaultBlock, BlockKV: DefaultBlock, PageSize: 16, MaxBlocksPerSeq: 128, MaxNumSeqs: 256,
	}
}

// Resolved returns p with KVHeads and Scale filled in where they are 0.
func (p Problem) Resolved() Problem {
	if p.KVHeads == 0 {
		p.KVHeads = p.Heads
	}
	if p.Scale == 0 {
		p.Scale = 1 / math.Sqrt(float64(p.HeadDim))
	}
	return p
}

// Keys lists the settings that [Problem.Set] takes.
var Keys = []string{
	"attention", "precision", "batch", "heads", "kv_heads", "query_len", "kv_len", "head_dim", "causal", "scale",
	"block_q", "block_kv", "page_size", "max_blocks_per_seq", "max_num_seqs", "ragged", "stages",
}

// SettingError is a value that is wrong on any backend and any device.
type SettingError struct {
	Key, Value string
	// Want completes "it must be".
	Want string
}

func (e *SettingError) Error() string {
	return fmt.Sprintf("%s is %q; it must be %s", e.Key, e.Value, e.Want)
}

// count is a setting that is a whole number from 1 to limit.
type count struct {
	key   string
	value *int
	limit int
}

func (c count) mayBeAuto() bool {
	return c.key == "block_q" || c.key == "block_kv" || c.key == "stages"
}

func (p *Problem) counts() []count {
	return []count{
		{"batch", &p.Batch, 1 << 16}, {"heads", &p.Heads, 1024}, {"kv_heads", &p.KVHeads, 1024},
		{"query_len", &p.QueryLen, 1 << 22}, {"kv_len", &p.KVLen, 1 << 22}, {"head_dim", &p.HeadDim, 256},
		{"block_q", &p.BlockQ, 256}, {"block_kv", &p.BlockKV, 256}, {"page_size", &p.PageSize, 1 << 16},
		{"max_blocks_per_seq", &p.MaxBlocksPerSeq, 1 << 22}, {"max_num_seqs", &p.MaxNumSeqs, 1 << 16}, {"stages", &p.Stages, 8},
	}
}

const maxScale = 1000

// Set gives a setting the value that a user typed. A value that is wrong by
// itself is a *[SettingError].
func (p *Problem) Set(key, value string) error {
	wrong := func(want string) error { return &SettingError{key, value, want} }
	for _, c := range p.counts() {
		if c.key != key {
			continue
		}
		n, err := strconv.Atoi(value)
		switch want := fmt.Sprintf("a whole number from 1 to %d", c.limit); {
		case err == nil && n >= 1 && n <= c.limit:
		case !c.mayBeAuto():
			return wrong(want)
		case strings.EqualFold(value, "auto"):
			n = Auto
		default:
			return wrong(want + ", or auto")
		}
		*c.value = n
		return nil
	}
	word := strings.ToLower(value)
	switch key {
	case "attention":
		if !slices.Contains(Backends, Backend(word)) {
			return wrong(oneOf(Backends))
		}
		p.Backend = Backend(word)
	case "precision":
		if !slices.Contains(Precisions, Precision(word)) {
			return wrong(oneOf(Precisions))
		}
		p.Precision = Precision(word)
	case "scale":
		x, err := strconv.ParseFloat(value, 64)
		if inRange := x >= 1e-6 && x <= maxScale; err != nil || !inRange {
			return wrong(fmt.Sprintf("a number from 0.000001 to %d", maxScale))
		}
		p.Scale = x
	case "causal", "ragged":
		on := slices.Contains([]string{"on", "true", "yes", "1"}, word)
		if !on && !slices.Contains([]string{"off", "false", "no", "0"}, word) {
			return wrong("on or off")
		}
		if key == "causal" {
			p.Causal = on
		} else {
			p.Ragged = on
		}
	default:
		return fmt.Errorf("unknown setting %q", key)
	}
	return nil
}

// Validate returns a *[SettingError] for the first setting that is out of range
// or at odds with another.
func (p Problem) Validate() error {
	p = p.Resolved()
	var settings [][2]string
	for _, c := range p.counts() {
		if *c.value != Auto || !c.mayBeAuto() {
			settings = append(settings, [2]string{c.key, strconv.Itoa(*c.value)})
		}
	}
	settings = append(settings, [2]string{"attention", string(p.Backend)}, [2]string{"precision", string(p.Precision)},
		[2]string{"scale", fmt.Sprint(p.Scale)})
	for _, s := range settings {
		if err := new(Problem).Set(s[0], s[1]); err != nil {
			return err
		}
	}
	if p.Heads%p.KVHeads != 0 {
		return &SettingError{"kv_heads", strconv.Itoa(p.KVHeads), fmt.Sprintf("a divisor of heads, which is %d", p.Heads)}
	}
	return nil
}

// oneOf writes "a, b or c".
func oneOf[T any](choices []T) string {
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = fmt.Sprint(c)
	}
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// SeqLen is the number of keys in a sequence of the batch.
func (p Problem) SeqLen(sequence int) int {
	if !p.Ragged {
		return p.KVLen
	}
	return ceilDiv(p.KVLen*(p.Batch-sequence), p.Batch)
}

// visibleKeys is how many keys, from the first, a query attends to.
func (p Problem) visibleKeys(sequence, query int) int {
	if !p.Causal {
		return p.SeqLen(sequence)
	}
	return max(0, p.SeqLen(sequence)-(p.QueryLen-1-query))
}

// FLOPs counts the two matrix products as FlashAttention's benchmarks do: a
// causal mask leaves the area under its diagonal.
func (p Problem) FLOPs() float64 {
	var pairs float64
	for sequence := range p.Batch {
		queries, keys := float64(p.QueryLen), float64(p.SeqLen(sequence))
		if p.Causal {
			queries = min(queries, keys)
			keys -= queries / 2
		}
		pairs += queries * keys
	}
	return 4 * pairs * float64(p.Heads) * float64(p.HeadDim)
}

// Traffic is the fewest bytes that any backend must move: Q, K and V read once,
// and the output written once.
func (p Problem) Traffic() float64 {
	p = p.Resolved()
	var keys float64
	for sequence := range p.Batch {
		keys += float64(p.SeqLen(sequence))
	}
	in, out := float64(p.Precision.Size()), float64(p.Precision.Output().Size())
	return float64(p.HeadDim) * (float64(p.queryRows())*(in+out) + 2*keys*float64(p.KVHeads)*in)
}

func (p Problem) queryRows() int { return p.Batch * p.Heads * p.QueryLen }

// groupRows is how many rows of Q share a KV head. They are adjacent in memory.
func (p Problem) groupRows() int { return p.Heads / p.KVHeads * p.QueryLen }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }
