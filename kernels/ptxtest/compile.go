package ptxtest

import (
	"fmt"
	"slices"
	"strings"
)

// Kernel is an entry point, ready to launch.
type Kernel struct {
	name  string
	entry *entry
	code  []instruction

	// Every operand is a register. Numbers, addresses of variables and the likes
	// of %tid.x are registers that get their value when a warp starts.
	registers map[string]register
	presets   map[register]preset

	// offsets places parameters, and shared and local variables, in their spaces.
	offsets map[*variable]int
	sizes   map[string]int // of those spaces

	hasWGMMA bool
}

type (
	register int
	preset   func(w *warp, lane int) uint64
	// action is what an instruction does, in the warp's active lanes.
	action func(w *warp)
)

type instruction struct {
	statement
	opcode string
	run    action
	// guard is the predicate that picks the active lanes, if guarded.
	guarded, guardNegated bool
	guard                 register
	// members gives the lanes that must all arrive before it runs; nil if none need.
	members    func(w *warp) laneSet
	arithmetic bool // skipped by Device.CountOnly
	// registers are those that it names. If it renames, it only copies the second to the first.
	registers []register
	renames   bool
}

// ParamSizes returns the size in bytes of each of the kernel's arguments.
func (k *Kernel) ParamSizes() []int {
	sizes := make([]int, len(k.entry.params))
	for i, param := range k.entry.params {
		sizes[i] = param.size
	}
	return sizes
}

// Kernel compiles an entry point. An instruction that the interpreter lacks is an error.
func (m *Module) Kernel(name string) (k *Kernel, err error) {
	e := m.entries[name]
	if e == nil {
		return nil, fmt.Errorf("the module has no kernel named %q", name)
	}
	c := &compiler{
		Kernel: &Kernel{
			name: name, entry: e, registers: map[string]register{}, presets: map[register]preset{},
			offsets: map[*variable]int{}, sizes: map[string]int{},
		},
		current: new(instruction), module: m, locals: map[string]*variable{}, labels: map[string]int{},
	}
	defer catch(&err, func() string { return fmt.Sprintf("%s, line %d: %s", name, c.current.line, c.current.text) })
	for _, param := range e.params {
		c.declare(param)
	}
	for _, s := range e.body {
		c.current = &instruction{statement: s}
		switch {
		case strings.HasSuffix(s.text, ":"):
			c.labels[s.scope+" "+strings.TrimSuffix(s.text, ":")] = len(c.code)
		case strings.HasPrefix(s.text, ".reg"), strings.HasPrefix(s.text, ".pragma"):
		case strings.HasPrefix(s.text, "."):
			c.declare(parseVariable(s.text))
		default:
			c.code = append(c.code, *c.current)
		}
	}
	c.code = append(c.code, instruction{statement: statement{text: "ret"}})
	for i := range c.code {
		c.compile(&c.code[i])
	}
	return c.Kernel, nil
}

// compiler turns one instruction at a time into an action.
type compiler struct {
	*Kernel
	module *Module
	locals map[string]*variable
	labels map[string]int

	// The current instruction. In add.rn.f32 the name is add, the modifiers are
	// rn and f32, and the types are f32.
	current   *instruction
	modifiers []string
	types     []dataType
	operands  []string
}

func (c *compiler) declare(v *variable) {
	c.locals[v.name] = v
	c.lay(v)
}

func (c *compiler) lay(v *variable) {
	if _, laid := c.offsets[v]; !laid {
		c.offsets[v] = roundUp(c.sizes[v.space], v.align)
		c.sizes[v.space] = c.offsets[v] + v.size
	}
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func (c *compiler) compile(in *instruction) {
	c.current = in
	text := in.text
	if guard, ok := strings.CutPrefix(text, "@"); ok {
		guard, text, _ = strings.Cut(guard, " ")
		guard, in.guardNegated = strings.CutPrefix(guard, "!")
		in.guarded, in.guard = true, c.register(guard)
	}
	in.registers = nil // without the guard
	in.opcode, text, _ = strings.Cut(text, " ")
	parts := strings.Split(in.opcode, ".")
	c.modifiers, c.operands, c.types = parts[1:], splitOperands(text), nil
	for _, modifier := range c.modifiers {
		if t, ok := types[modifier]; ok {
			c.types = append(c.types, t)
		}
	}
	for _, family := range []func(string) action{c.control, c.synchronization, c.collective, c.memory, c.moves, c.float, c.integer} {
		if in.run = family(parts[0]); in.run != nil {
			return
		}
	}
	c.unsupported()
}

func (c *compiler) unsupported() { failf("the interpreter lacks this instruction") }

func (c *compiler) has(modifiers ...string) bool {
	return slices.ContainsFunc(modifiers, func(m string) bool { return slices.Contains(c.modifiers, m) })
}

// allow refuses a modifier that is not listed and not a type, so that none is ignored by accident.
func (c *compiler) allow(modifiers ...string) {
	for _, m := range c.modifiers {
		if _, isType := types[m]; !isType && !slices.Contains(modifiers, m) {
			c.unsupported()
		}
	}
}

func (c *compiler) dataType(i int) dataType {
	if i >= len(c.types) {
		c.unsupported()
	}
	return c.types[i]
}

func (c *compiler) text(operand int) string {
	if operand >= len(c.operands) {
		failf("an operand is missing")
	}
	return c.operands[operand]
}

func (c *compiler) operand(i int) register { return c.register(c.text(i)) }

// vector reads {a, b, …}, or a lone operand as a vector of one.
func (c *compiler) vector(operand int) []register { return c.registersIn(c.text(operand)) }

func (c *compiler) registersIn(text string) []register {
	var registers []register
	for _, name := range splitOperands(strings.Trim(text, "{}")) {
		registers = append(registers, c.register(name))
	}
	if len(registers) == 0 {
		failf("a vector is empty")
	}
	return registers
}

func (c *compiler) register(name string) register {
	r, known := c.registers[name]
	if !known {
		r = register(len(c.registers))
		c.registers[name] = r
		if value := c.preset(name); value != nil {
			c.presets[r] = value
		}
	}
	c.current.registers = append(c.current.registers, r)
	return r
}

// preset returns nil for an ordinary register.
func (c *compiler) preset(name string) preset {
	if name == "" || strings.ContainsAny(name, "![{|( ") {
		failf("cannot read the operand %q", name)
	}
	if name[0] == '-' || name[0] >= '0' && name[0] <= '9' {
		n := parseNumber(name)
		return func(*warp, int) uint64 { return n }
	}
	v := c.locals[name]
	if v == nil {
		v = c.module.variables[name]
	}
	switch {
	case v == nil:
		return special(name)
	case v.inGlobalMemory():
		return func(w *warp, _ int) uint64 { return w.device.place(v) }
	case v.size == 0:
		return func(w *warp, _ int) uint64 { return uint64(w.kernel.dynamicSharedStart()) }
	}
	c.lay(v)
	offset := uint64(c.offsets[v])
	return func(*warp, int) uint64 { return offset }
}

func (k *Kernel) dynamicSharedStart() int { return roundUp(k.sizes["shared"], 128) }

func special(name string) preset {
	family, letter, _ := strings.Cut(name, ".")
	axis := max(0, strings.Index("xyz", letter))
	switch family {
	case "%tid":
		return func(w *warp, lane int) uint64 { return coordinate(w.thread(lane), w.threads, axis) }
	case "%ntid":
		return func(w *warp, _ int) uint64 { return uint64(w.threads[axis]) }
	case "%ctaid":
		return func(w *warp, _ int) uint64 { return coordinate(w.block, w.grid, axis) }
	case "%nctaid":
		return func(w *warp, _ int) uint64 { return uint64(w.grid[axis]) }
	case "%smid":
		return func(w *warp, _ int) uint64 { return uint64(w.block) }
	case "%laneid":
		return func(_ *warp, lane int) uint64 { return uint64(lane) }
	case "WARP_SZ":
		return func(*warp, int) uint64 { return warpSize }
	}
	return nil
}

func coordinate(index int, extent [3]int, axis int) uint64 {
	for _, n := range extent[:axis] {
		index /= n
	}
	return uint64(index % extent[axis])
}

// elementwise makes the action d = f(a, b, c), lane by lane. Operands that the
// instruction lacks read as the first.
func (c *compiler) elementwise(f func(a, b, c uint64) uint64) action {
	to := c.operand(0)
	from := [3]register{c.operand(1), c.operand(1), c.operand(1)}
	for i := 2; i < min(4, len(c.operands)); i++ {
		from[i-1] = c.operand(i)
	}
	return func(w *warp) {
		d, a, b, c := &w.registers[to], &w.registers[from[0]], &w.registers[from[1]], &w.registers[from[2]]
		for lane := range w.active.each {
			d[lane] = f(a[lane], b[lane], c[lane])
		}
	}
}
