//go:build heavy

package ptxtest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
)

// benchd's Hopper kernel and this interpreter could share a misreading of PTX.
// So the interpreter has to give the right answer on what CuTe and Triton emit.
// With TMA alone a wrong swizzle would cancel out, so most kernels here fill
// their tiles by ordinary stores.

func toolsDir(t *testing.T) string {
	t.Helper()
	return strings.TrimSpace(output(t, exec.Command("sh", "../../deployments/tools.sh", "dir")))
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var messages strings.Builder
	cmd.Stderr = &messages
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v (`make test-all` installs it)\n%s", cmd, err, &messages)
	}
	return string(printed)
}

// A matrix is on a device, and its values are at hand.
type matrix struct {
	address       uint64
	rows, columns int
	values        []float64
}

func randomMatrix(d *Device, p kernels.Precision, rows, columns int) matrix {
	m := matrix{d.Alloc(int64(rows * columns * p.Size())), rows, columns, make([]float64, rows*columns)}
	data, _ := d.Bytes(m.address, int64(len(m.values)*p.Size()))
	random := rand.New(rand.NewPCG(m.address, 1))
	for i := range m.values {
		bits := p.Encode(random.NormFloat64())
		m.values[i] = p.Decode(bits)
		copy(data[i*p.Size():], word(bits)[:p.Size()])
	}
	return m
}

func (m matrix) transposed() matrix {
	t := matrix{rows: m.columns, columns: m.rows, values: make([]float64, len(m.values))}
	for i, x := range m.values {
		t.values[i%m.columns*m.rows+i/m.columns] = x
	}
	return t
}

func (m matrix) times(right matrix) matrix {
	p := matrix{rows: m.rows, columns: right.columns, values: make([]float64, m.rows*right.columns)}
	for i := range p.values {
		for k := range m.columns {
			p.values[i] += m.values[i/p.columns*m.columns+k] * right.values[k*p.columns+i%p.columns]
		}
	}
	return p
}

func word(n uint32) []byte    { return binary.LittleEndian.AppendUint32(nil, n) }
func pointer(n uint64) []byte { return binary.LittleEndian.AppendUint64(nil, n) }

func encoded(t *testing.T, m kernels.TensorMap, address uint64) []byte {
	t.Helper()
	bytes, err := EncodeTensorMap(m, address)
	if err != nil {
		t.Fatal(err)
	}
	return bytes
}

// A trial is a launch whose result is known.
type trial struct {
	device          *Device
	entry           string
	grid            [3]int
	threads, shared int
	args            [][]byte
	out             uint64
	precision       kernels.Precision
	want            []float64
}

func (tr trial) run(ptx string) error {
	k, err := Compile(ptx, tr.entry)
	if err != nil {
		return err
	}
	args := tr.args
	for len(args) < len(k.ParamSizes()) {
		args = append(args, pointer(0)) // Triton's scratch space, which these kernels lack
	}
	if _, err := tr.device.Launch(k, tr.grid, [3]int{tr.threads, 1, 1}, tr.shared, args); err != nil {
		return err
	}
	got, _ := tr.device.Bytes(tr.out, int64(len(tr.want)*tr.precision.Size()))
	tolerance := map[kernels.Precision]float64{kernels.FP32: 1e-4, kernels.FP16: 1e-3, kernels.BF16: 1e-2}[tr.precision]
	for i, want := range tr.want {
		if within := math.Abs(tr.precision.Element(got, i)-want) <= tolerance; !within {
			return fmt.Errorf("wrong output: element %d is %v, want %v", i, tr.precision.Element(got, i), want)
		}
	}
	return nil
}

// check wants the right answer, and an error once each pattern is taken out of the PTX.
func (tr trial) check(t *testing.T, name, ptx string, without map[string]string) {
	t.Helper()
	if err := tr.run(ptx); err != nil {
		t.Errorf("%s: %v", name, err)
		return
	}
	for pattern, want := range without {
		if err := tr.run(regexp.MustCompile(pattern).ReplaceAllString(ptx, "")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s without %s: got %v, want %q", name, pattern, err, want)
		}
	}
}

func productTrial(d *Device, entry string, shared int, want matrix, args ...[]byte) trial {
	out := d.Alloc(int64(4 * len(want.values)))
	return trial{d, entry, [3]int{1, 1, 1}, 128, shared, append(args, pointer(out)), out, kernels.FP32, want.values}
}

var neededAfterStores = map[string]string{
	`fence\.proxy\.async[^;]*;`: "no fence.proxy.async", `wgmma\.fence[^;]*;`: "no wgmma.fence", `wgmma\.wait_group[^;]*;`: "missing wait",
}

func TestCuTesKernelsGiveTheRightAnswer(t *testing.T) {
	t.Parallel()
	tools, d := toolsDir(t), NewDevice()
	ptx := output(t, exec.Command(filepath.Join(tools, "cuda-12.4/bin/nvcc"), "-ptx", "-std=c++17", "-arch=compute_90a", "--expt-relaxed-constexpr", "-DNDEBUG",
		"-I", filepath.Join(tools, "cutlass/include"), "-o", "-", "testdata/cute.cu"))
	entries := []string{"bf16_MN_SW128", "fp8_K_SW64"}
	for _, swizzle := range []string{"INTER", "SW32", "SW64", "SW128"} {
		entries = append(entries, "fp16_K_"+swizzle, "fp16_MN_"+swizzle)
	}
	for _, entry := range entries {
		precision, _, _ := strings.Cut(entry, "_")
		a, b := randomMatrix(d, kernels.Precision(precision), 64, 64), randomMatrix(d, kernels.Precision(precision), 128, 64)
		productTrial(d, entry, 24<<10, a.times(b.transposed()), pointer(a.address), pointer(b.address)).check(t, entry, ptx, neededAfterStores)
	}

	// The last step reaches past the matrices.
	const depth, steps = 296, 5
	a, b := randomMatrix(d, kernels.FP16, 64, depth), randomMatrix(d, kernels.FP16, 128, depth)
	mapOf := func(m matrix) []byte {
		return encoded(t, kernels.TensorMap{Sizes: []uint64{depth, uint64(m.rows)}, Strides: []uint64{2 * depth}, Box: []uint32{64, uint32(m.rows)}, SwizzleBytes: 128}, m.address)
	}
	tr := productTrial(d, "pipeline", 49<<10, a.times(b.transposed()), mapOf(a), mapOf(b))
	tr.threads, tr.args = 256, append(tr.args, word(steps))
	tr.check(t, "pipeline", ptx, map[string]string{`mbarrier\.arrive\.shared[^;]*;`: "deadlock", `bar\.sync[^;]*;`: "missing barrier"})
}

func TestTritonsKernelsGiveTheRightAnswer(t *testing.T) {
	t.Parallel()
	tools, d := toolsDir(t), NewDevice()
	python := exec.Command(filepath.Join(tools, "pytorch/bin/python3"), "-B", "testdata/triton_kernels.py")
	python.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(tools, "triton/lib/python3.12/site-packages"), "LD_LIBRARY_PATH="+filepath.Join(tools, "pytorch/lib"),
		"TRITON_PTXAS_PATH="+filepath.Join(tools, "cuda-12.4/bin/ptxas"), "TRITON_CACHE_DIR="+t.TempDir())
	var made map[string]struct {
		PTX             string
		Threads, Shared int
		Maps            []struct {
			Swizzle int
			Box     []uint32 `json:"block_size"`
		}
	}
	if err := json.Unmarshal([]byte(output(t, python)), &made); err != nil || len(made) != 10 {
		t.Fatalf("Triton made %d kernels (%v)", len(made), err)
	}
	for name, kernel := range made {
		var columns, depth, byRows int
		if _, err := fmt.Sscanf(name, "product %d %d %d", &columns, &depth, &byRows); err == nil {
			a, b := randomMatrix(d, kernels.FP16, 64, depth), randomMatrix(d, kernels.FP16, depth, columns)
			right := b
			if byRows == 0 {
				b.rows, b.columns = columns, depth
				right = b.transposed()
			}
			productTrial(d, "product", kernel.Shared, a.times(right), pointer(a.address), pointer(b.address)).check(t, name, kernel.PTX, neededAfterStores)
			continue
		}

		const heads, queries, keys, width, scaleLog2 = 2, 256, 320, 128, 0.125
		tr := trial{
			device: d, entry: "attention", grid: [3]int{queries / 128, heads, 1}, threads: kernel.Threads, shared: kernel.Shared,
			out: d.Alloc(heads * queries * width * 2), precision: kernels.Precision(strings.Fields(name)[1]),
		}
		var inputs [3][heads]matrix
		for i, rows := range []int{queries, keys, keys} {
			m, box := randomMatrix(d, tr.precision, heads*rows, width), kernel.Maps[i].Box
			for head := range heads {
				inputs[i][head] = matrix{rows: rows, columns: width, values: m.values[head*rows*width:][:rows*width]}
			}
			// Triton follows each map with its sizes and strides.
			tr.args = append(tr.args, encoded(t, kernels.TensorMap{
				Sizes: []uint64{width, uint64(rows), heads}, Strides: []uint64{2 * width, uint64(2 * width * rows)},
				Box: []uint32{box[2], box[1], box[0]}, SwizzleBytes: 16 << kernel.Maps[i].Swizzle,
			}, m.address), word(heads), word(uint32(rows)), word(width), pointer(uint64(rows*width)), pointer(width), pointer(1))
		}
		tr.args = append(tr.args, pointer(tr.out), word(keys), word(math.Float32bits(scaleLog2)))
		for head := range heads {
			weights := inputs[0][head].times(inputs[1][head].transposed())
			for query := range queries {
				row, sum := weights.values[query*keys:][:keys], 0.0
				for key := range row {
					row[key] = math.Exp2(row[key] * scaleLog2)
					sum += row[key]
				}
				for key := range row {
					row[key] /= sum
				}
			}
			tr.want = append(tr.want, weights.times(inputs[2][head]).values...)
		}
		tr.check(t, name, kernel.PTX, map[string]string{`mbarrier\.try_wait[^;]*;`: "missing wait"})
	}
}
