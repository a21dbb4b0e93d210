package main

import (
	"encoding/csv"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	parser "github.com/gpustack/gguf-parser-go"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/runners/gguf/gguftest"
)

// fitDesk has a sparse model.gguf of Llama 3 8B's shape, and no database, which fit must not need.
func fitDesk(t *testing.T) (*desk, *gguftest.Model) {
	d := &desk{t: t, dir: t.TempDir(), env: []string{"BENCHD_HOME=" + os.DevNull, "CUDA_VISIBLE_DEVICES="}}
	model := gguftest.Llama(gguftest.Shape{
		Layers: 32, Heads: 32, KVHeads: 8, HeadLength: 128, Hidden: 4096, FeedForward: 14336, Vocabulary: 128256, Matrices: parser.GGMLTypeQ8_0,
	}).Untied()
	model.Write(t, filepath.Join(d.dir, "model.gguf"))
	return d, model
}

func (d *desk) fit(args ...string) fitAnswer {
	d.t.Helper()
	return decode[fitAnswer](d.run(0, append([]string{"fit", "-o", "json"}, args...)...))
}

func TestFitAnswersInEveryFormat(t *testing.T) {
	t.Parallel()
	d, _ := fitDesk(t)
	command := []string{"fit", "model.gguf", "--vram", "6", "--ctx", "8192"}
	fields := decode[map[string]any](d.run(0, append(command, "-o", "json")...))
	number := func(key string) float64 {
		value, ok := fields[key].(float64)
		if !ok {
			t.Fatalf("%s is %v", key, fields[key])
		}
		return value
	}
	layers, total := number("recommended_layers"), number("estimated_vram_gb")
	// A layer takes 0.25 GB with its cache.
	if number("total_layers") != 33 || number("headroom_gb") != 0.1 || number("max_ctx") != 0 || total > 5.9 || total < 5.9-0.25 ||
		number("context_vram_gb") != (layers-1)/32 || math.Abs(number("model_vram_gb")+number("context_vram_gb")+number("compute_vram_gb")-total) > 1e-9 {
		t.Errorf("the answer is %v", fields)
	}

	records, err := csv.NewReader(strings.NewReader(d.run(0, append(command, "-o", "csv")...).stdout.String())).ReadAll()
	delete(fields, "gpus")
	if err != nil || len(records) != 2 || !slices.Equal(slices.Sorted(slices.Values(records[0])), slices.Sorted(maps.Keys(fields))) {
		t.Fatalf("the CSV is %q, %v", records, err)
	}
	for i, key := range records[0] {
		if value, err := strconv.ParseFloat(records[1][i], 64); err == nil && value != number(key) {
			t.Errorf("%s is %v in CSV and %v in JSON", key, value, fields[key])
		}
	}
	headline := strconv.Itoa(int(layers)) + " of 33 layers fit"
	d.run(0, command...).says(headline, "\nhost ", "-ngl "+strconv.Itoa(int(layers))+" -c 8192")
	d.run(0, append(command, "-o", "md")...).says("**"+headline, "| GPU 0 |")
}

func TestFitFollowsItsFlags(t *testing.T) {
	t.Parallel()
	d, _ := fitDesk(t)
	plain := d.fit("model.gguf", "--vram", "12")
	if plain.RecommendedLayers != 33 || plain.fitVRAM.ContextGB != 0.5 || plain.fitHost.WeightsGB < 0.5 || plain.fitHost.ContextGB != 0 {
		t.Fatalf("%+v", plain)
	}
	for extra, want := range map[int]bool{0: true, 256: false} {
		if got := d.fit("model.gguf", "--vram", "12", "--ctx", strconv.Itoa(plain.MaxContext+extra)); (got.RecommendedLayers == 33) != want {
			t.Errorf("%d past the longest context: %+v", extra, got)
		}
	}
	tight := d.fit("model.gguf", "--vram", "6")
	safe := d.fit("model.gguf", "--vram", "6", "--headroom", "1")
	if len(plain.Warnings)+len(safe.Warnings) != 0 || len(tight.Warnings) != 1 || !strings.HasSuffix(tight.Warnings[0], " "+strconv.Itoa(safe.RecommendedLayers)+" layers") {
		t.Errorf("the warnings about CUDA's own memory are %q, %q and %q", plain.Warnings, safe.Warnings, tight.Warnings)
	}
	d.run(0, "fit", "model.gguf", "--vram", "12").says("for CUDA itself, it is " + strconv.Itoa(d.fit("model.gguf", "--vram", "12", "--headroom", "1").MaxContext))
	lean := d.fit("model.gguf", "--vram", "12", "--flash-attn", "--type-k", "Q8_0", "--type-v", "q4_0", "--ubatch", "128", "--headroom", "1")
	if lean.fitVRAM.ContextGB != 0.5*(34+18)/128 || lean.fitVRAM.ComputeGB > plain.fitVRAM.ComputeGB/4 || lean.MaxContext < 2*plain.MaxContext ||
		strings.Join(lean.Arguments, " ") != "-ngl 33 -c 4096 -np 1 -ub 128 -fa on -ctk q8_0 -ctv q4_0" {
		t.Errorf("%+v", lean)
	}
	if onHost := d.fit("model.gguf", "--vram", "12", "--no-kv-offload"); onHost.fitHost.ContextGB != 0.5 || onHost.MaxContext != 131072 {
		t.Errorf("%+v", onHost)
	}
	if none := d.fit("model.gguf", "--vram", "0.2"); none.RecommendedLayers != 0 || none.fitVRAM.TotalGB != 0 || !slices.Contains(none.Arguments, "none") {
		t.Errorf("%+v", none)
	}
	d.run(0, "fit", "model.gguf", "--vram", "80", "--ctx", "200000", "--flash-attn").says("All 33 layers fit", "warning: the model was trained for 131072")
	for want, flags := range map[string][]string{
		`not "24GB"`:            {"--vram", "24GB"},
		`not "NaN"`:             {"--vram", "NaN"},
		`not "-1"`:              {"--vram", "8,-1"},
		"1 to 16 GPUs":          {"--vram", ""},
		"needs flash attention": {"--vram", "8", "--type-v", "q8_0"},
		"--ubatch must":         {"--vram", "8", "--ubatch", "0"},
		"a context must":        {"--vram", "8", "--ctx", "0"},
		"--headroom must":       {"--vram", "8", "--headroom", "-1"},
		"with --vram GB":        nil,
	} {
		d.run(2, append([]string{"fit", "model.gguf"}, flags...)...).says(want)
	}
}

func TestFitUsesTheFreeMemoryOfTheGrantedGPUs(t *testing.T) {
	t.Parallel()
	d, _ := fitDesk(t)
	d, driver := d.withGPUs(false, nvmltest.Usual("NVIDIA L4"), nvmltest.Usual("NVIDIA A2"), nvmltest.GPU{"name": "Orin"})
	driver.Set(1, "mib", "12288")
	// One that reports no memory shares the host's.
	if shared := d.fit("model.gguf", "--device", "Orin"); len(shared.GPUs) != 1 || shared.FreeGB <= 0 || shared.HeadroomGB != 1 || !slices.Contains(shared.Arguments, "CUDA2") {
		t.Errorf("%+v", shared)
	}
	// The stand-in's driver reserves 0.5 GB.
	two := d.with("CUDA_VISIBLE_DEVICES=" + nvmltest.UUID(0) + "," + nvmltest.UUID(1)).fit("model.gguf")
	if gpus := two.GPUs; len(gpus) != 2 || gpus[0].FreeGB != 23.5 || *gpus[1].Name != "NVIDIA A2" || !slices.Contains(two.Arguments, "23,10") {
		t.Errorf("%+v", two)
	}
	// CUDA numbers its devices in the order of the variable, and the last gets the output.
	swapped := d.with("CUDA_VISIBLE_DEVICES=" + nvmltest.UUID(1) + "," + nvmltest.UUID(0)).fit("model.gguf")
	if swapped.GPUs[0].Index != 1 || !slices.Contains(swapped.Arguments, "11,22") {
		t.Errorf("%+v", swapped)
	}
	if given := d.fit("model.gguf", "--vram", "23.5,11.5", "--headroom", "1"); given.fitVRAM != two.fitVRAM || given.GPUs[0].Name != nil {
		t.Errorf("--vram gives %+v", given)
	}
}

func TestFitReadsShardsFromAURLAndKeepsItsSecrets(t *testing.T) {
	t.Parallel()
	d, model := fitDesk(t)
	shards := model.WriteShards(t, filepath.Join(d.dir, "model.gguf"), 100, 110)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("whole") {
			r.Header.Del("Range")
		}
		http.ServeFile(w, r, filepath.Join(d.dir, filepath.Base(r.URL.Path)))
	}))
	defer server.Close()
	url := strings.Replace(server.URL, "//", "//me:s3cret@", 1) + "/" + filepath.Base(shards[0]) + "?token=s3cret"
	if remote, local := d.fit(url, "--vram", "6"), d.fit("model.gguf", "--vram", "6"); remote.fitVRAM != local.fitVRAM || remote.fitHost != local.fitHost {
		t.Errorf("the shards give %+v, and the whole file %+v", remote, local)
	}
	var runs []*running
	for _, format := range []string{"table", "json", "csv", "md"} {
		runs = append(runs, d.run(0, "fit", url, "--vram", "6", "-o", format))
	}
	runs = append(runs, d.run(1, "fit", url+"&whole", "--vram", "6").says("ignores range requests"), d.run(2, "fit", url, url))
	if err := os.Truncate(shards[1], 1<<20); err != nil {
		t.Fatal(err)
	}
	runs = append(runs, d.run(2, "fit", url, "--vram", "6").says("00002-of-00003.gguf: the file is cut short"))
	for _, r := range runs {
		if output := r.stdout.String() + r.stderr.String(); strings.Contains(output, "s3cret") {
			t.Errorf("the secret is in %s", output)
		}
	}
}
