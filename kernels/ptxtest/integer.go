package ptxtest

import (
	"cmp"
	"math/bits"
	"strings"

	"github.com/benchd-dev/benchd/kernels"
)

// dataType is a type suffix, such as .s32 or .f16x2.
type dataType struct {
	bits          int
	signed, float bool
	// precision is that of a float's elements, unless they are f64. paired says that it holds two.
	precision kernels.Precision
	paired    bool
}

var types = map[string]dataType{
	"pred": {bits: 1},
	"b8":   {bits: 8}, "b16": {bits: 16}, "b32": {bits: 32}, "b64": {bits: 64},
	"u8": {bits: 8}, "u16": {bits: 16}, "u32": {bits: 32}, "u64": {bits: 64},
	"s8": {bits: 8, signed: true}, "s16": {bits: 16, signed: true}, "s32": {bits: 32, signed: true}, "s64": {bits: 64, signed: true},
	"f64":    {bits: 64, float: true},
	"f32":    {bits: 32, float: true, precision: kernels.FP32},
	"f16":    {bits: 16, float: true, precision: kernels.FP16},
	"bf16":   {bits: 16, float: true, precision: kernels.BF16},
	"e4m3":   {bits: 8, float: true, precision: kernels.FP8},
	"f16x2":  {bits: 32, float: true, precision: kernels.FP16, paired: true},
	"bf16x2": {bits: 32, float: true, precision: kernels.BF16, paired: true},
	"e4m3x2": {bits: 16, float: true, precision: kernels.FP8, paired: true},
}

// extend cuts a register to the type's size, and widens it again by its sign.
func (t dataType) extend(x uint64) uint64 {
	unused := uint(64-t.bits) % 64
	if t.signed {
		return uint64(int64(x<<unused) >> unused)
	}
	return x << unused >> unused
}

func (t dataType) compare(a, b uint64) int {
	if t.signed {
		return cmp.Compare(int64(t.extend(a)), int64(t.extend(b)))
	}
	return cmp.Compare(t.extend(a), t.extend(b))
}

func boolBits(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func pick(condition bool, yes, no uint64) uint64 {
	if condition {
		return yes
	}
	return no
}

// moves compiles the instructions that copy bits, whatever their type.
func (c *compiler) moves(name string) action {
	switch {
	case name == "selp":
		c.current.arithmetic = c.dataType(0).float
		return c.elementwise(func(a, b, p uint64) uint64 { return pick(p&1 == 1, a, b) })
	case name != "mov":
		return nil
	case c.text(1) == "%globaltimer" || strings.HasPrefix(c.text(1), "%clock"):
		to := c.operand(0)
		return func(w *warp) {
			w.device.nanoseconds += 100_000 // long strides, so that waiting is quick
			w.progressed = true             // whoever watches the clock may yet give up
			for lane := range w.active.each {
				w.registers[to][lane] = w.device.nanoseconds
			}
		}
	}
	t, to, from := c.dataType(0), c.vector(0), c.vector(1)
	if len(to) == 1 && len(from) == 1 {
		c.current.arithmetic, c.current.renames = t.float, true
		return func(w *warp) {
			if w.active == allLanes {
				w.registers[to[0]] = w.registers[from[0]]
				return
			}
			for lane := range w.active.each {
				w.registers[to[0]][lane] = w.registers[from[0]][lane]
			}
		}
	}
	// A vector on either side packs or unpacks, lowest part first.
	part := dataType{bits: t.bits / len(from)}
	return func(w *warp) {
		for lane := range w.active.each {
			var whole uint64
			for i, r := range from {
				whole |= part.extend(w.registers[r][lane]) << (i * part.bits)
			}
			for i, r := range to {
				w.registers[r][lane] = whole >> (i * t.bits / len(to))
			}
		}
	}
}

// integer compiles arithmetic on integers, bits and predicates.
func (c *compiler) integer(name string) action {
	t := c.dataType(0)
	if t.float {
		return nil
	}
	switch name {
	case "setp":
		holds := c.comparison()
		return c.elementwise(func(a, b, _ uint64) uint64 { return boolBits(holds(t.compare(a, b))) })
	case "mul", "mad":
		return c.multiply(t, name == "mad")
	case "shf":
		c.allow("l", "r", "wrap")
		left := c.has("l")
		return c.elementwise(func(low, high, n uint64) uint64 {
			both := high<<32 | t.extend(low)
			return pick(left, both<<(n%32)>>32, both>>(n%32))
		})
	case "bfi":
		length := c.operand(4)
		to, field, base, start := c.operand(0), c.operand(1), c.operand(2), c.operand(3)
		return func(w *warp) {
			for lane := range w.active.each {
				at := uint8(w.registers[start][lane])
				mask := (uint64(1)<<uint8(w.registers[length][lane]) - 1) << at
				w.registers[to][lane] = w.registers[base][lane]&^mask | w.registers[field][lane]<<at&mask
			}
		}
	}
	c.allow()
	if f := c.integerFunction(name, t); f != nil {
		return c.elementwise(f)
	}
	return nil
}

func (c *compiler) integerFunction(name string, t dataType) func(a, b, c uint64) uint64 {
	switch name {
	case "add":
		return func(a, b, _ uint64) uint64 { return a + b }
	case "sub":
		return func(a, b, _ uint64) uint64 { return a - b }
	case "neg":
		return func(a, _, _ uint64) uint64 { return -a }
	case "abs":
		return func(a, _, _ uint64) uint64 { return pick(t.compare(a, 0) < 0, -a, a) }
	case "min":
		return func(a, b, _ uint64) uint64 { return pick(t.compare(a, b) < 0, a, b) }
	case "max":
		return func(a, b, _ uint64) uint64 { return pick(t.compare(a, b) > 0, a, b) }
	case "div":
		return func(a, b, _ uint64) uint64 { return t.divide(a, b) }
	case "rem":
		return func(a, b, _ uint64) uint64 { return a - b*t.divide(a, b) }
	case "and":
		return func(a, b, _ uint64) uint64 { return a & b }
	case "or":
		return func(a, b, _ uint64) uint64 { return a | b }
	case "xor":
		return func(a, b, _ uint64) uint64 { return a ^ b }
	case "not":
		return func(a, _, _ uint64) uint64 { return ^a }
	case "shl":
		return func(a, n, _ uint64) uint64 { return a << uint32(n) }
	case "shr":
		return func(a, n, _ uint64) uint64 {
			return pick(t.signed, uint64(int64(t.extend(a))>>uint32(n)), t.extend(a)>>uint32(n))
		}
	case "bfe":
		return func(a, start, length uint64) uint64 {
			field := dataType{bits: int(uint8(length)), signed: t.signed}
			return pick(field.bits == 0, 0, field.extend(t.extend(a)>>uint8(start)))
		}
	case "popc":
		return func(a, _, _ uint64) uint64 { return uint64(bits.OnesCount64(t.extend(a))) }
	case "clz":
		return func(a, _, _ uint64) uint64 { return uint64(t.bits - bits.Len64(t.extend(a))) }
	case "prmt":
		return permuteBytes
	case "cvt":
		from := c.dataType(1)
		return func(a, _, _ uint64) uint64 { return t.extend(from.extend(a)) }
	}
	return nil
}

func (t dataType) divide(a, b uint64) uint64 {
	a, b = t.extend(a), t.extend(b)
	switch {
	case b == 0:
		return ^b // a GPU does not trap
	case t.signed:
		return uint64(int64(a) / int64(b))
	}
	return a / b
}

// permuteBytes picks each byte of the result from the eight of a and b. A
// selector's fourth bit asks for that byte's sign instead.
func permuteBytes(a, b, selectors uint64) uint64 {
	both := b<<32 | uint64(uint32(a))
	var result uint64
	for i := range 4 {
		selector := selectors >> (4 * i)
		chosen := uint8(both >> (selector & 7 * 8))
		if selector&8 != 0 {
			chosen = uint8(int8(chosen) >> 7)
		}
		result |= uint64(chosen) << (8 * i)
	}
	return result
}

func (c *compiler) multiply(t dataType, add bool) action {
	c.allow("lo", "hi", "wide")
	high := c.has("hi")
	return c.elementwise(func(a, b, addend uint64) uint64 {
		a, b = t.extend(a), t.extend(b)
		product := a * b
		switch {
		case high && t.bits == 64:
			product, _ = bits.Mul64(a, b)
			product -= pick(t.compare(a, 0) < 0, b, 0) + pick(t.compare(b, 0) < 0, a, 0)
		case high:
			product >>= t.bits
		}
		return product + pick(add, addend, 0)
	})
}

// comparison returns setp's test, as a function of the operands' order.
func (c *compiler) comparison() func(order int) bool {
	if len(c.operands) != 3 {
		c.unsupported()
	}
	// A float's comparison may end in u, which only matters for NaN.
	switch strings.TrimSuffix(c.modifiers[0], "u") {
	case "eq":
		return func(order int) bool { return order == 0 }
	case "ne":
		return func(order int) bool { return order != 0 }
	case "lt", "lo":
		return func(order int) bool { return order < 0 }
	case "le", "ls":
		return func(order int) bool { return order <= 0 }
	case "gt", "hi":
		return func(order int) bool { return order > 0 }
	case "ge", "hs":
		return func(order int) bool { return order >= 0 }
	case "num":
		return func(int) bool { return true }
	case "nan":
		return func(int) bool { return false }
	}
	c.unsupported()
	return nil
}
