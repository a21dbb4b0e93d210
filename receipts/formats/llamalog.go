package formats

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
)

// A llamaLog is what llama.cpp's log says about a launch.
type llamaLog struct {
	// gpus are those of the last backend that started, and devices those of all, under names such as Vulkan0.
	gpus     []string
	devices  map[string]string
	gpuFault string
	// features are what Vulkan says of its devices, which a driver or a variable changes.
	features []caption
	// model is the file that was loaded, and build the line that names the build.
	model, build string
	// failure is llama-bench's last error.
	failure     string
	failureLine int
	// starts counts the backends' starts through the whole text.
	starts int
}

// spend forgets what a finished table has used, and keeps what has come since for the next.
func (l *llamaLog) spend(used llamaLog) {
	if l.starts == used.starts {
		l.gpus, l.devices, l.features, l.gpuFault, l.build = nil, nil, nil, "", ""
	}
}

// captions are for output whose conditions do not name its machine or build.
func (l *llamaLog) captions() (captions []caption) {
	if len(l.gpus) > 0 {
		captions = append(captions, newCaption(strings.Join(l.gpus, "+"), loggedDevice))
	}
	if l.build != "" {
		captions = append(captions, newCaption(l.build, loggedBuild))
	}
	return captions
}

// mostGPUs bounds the devices that a log may list.
const mostGPUs = 64

var (
	backendStart = pattern(`(?i)^\s*ggml_(?:cuda_init|init_cublas|vulkan): found \d+ `)
	backendFault = pattern(`failed to initialize (?:CUDA|ROCm|HIP|MUSA): .+|ggml_vulkan: No devices found`)
	listedGPU    = pattern(`^\s*(?:Device (\d+): (.+?), (?:compute capability|gfx)|ggml_vulkan: (\d+) = (.+?)(?: \([^()]*\))? \| uma)`)
	loadedModel  = pattern(`loaded meta data with .* tensors from (.+?) \(version`)
	startupBuild = pattern(`\bbuild(?::| =) \d+ \(([0-9a-f]{6,})\)`)
	loadFailure  = pattern(`^\s*(?:main|llama_bench): error: failed to .* model '`)
	deviceName   = pattern(`^([a-z]+)(\d{1,2})$`)
)

// readProse takes from a line that holds no result what it says about the results near it.
func (s *scanner) readProse(l line) {
	const longest = 16 << 10
	if len(l.text) <= longest && !s.readBuildLine(l) && !s.readLog(l) && !s.readCommand(l) {
		s.doc.read(l)
	}
}

func (s *scanner) readLog(l line) bool {
	text, log := l.text, &s.doc.log
	switch has := func(word string) bool { return strings.Contains(text, word) }; {
	case has("n_kv_max = "):
		s.readBatchedSettings(text)
	case has("ggml_") && backendStart().MatchString(text):
		log.gpus, log.gpuFault, log.features = nil, "", nil
		log.starts++
		s.doc.breaks++
	case (has("failed to") || has("No devices")) && backendFault().MatchString(text):
		log.gpus, log.gpuFault = nil, strings.TrimSpace(backendFault().FindString(text))
		log.starts++
	case (has("Device ") || has("ggml_vulkan")) && listedGPU().MatchString(text):
		if parts := listedGPU().FindStringSubmatch(text); len(log.gpus) < mostGPUs && len(log.devices) < 2*mostGPUs {
			name := "cuda" + parts[1]
			if parts[3] != "" {
				name = "vulkan" + parts[3]
				for _, feature := range lo.Subset(strings.Split(text, "|"), 1, mostCaptions) {
					log.features = append(slices.Clip(log.features), newCaption(feature, loggedBuild))
				}
			}
			log.gpus = append(slices.Clip(log.gpus), parts[2]+parts[4])
			log.devices = maps.Collect(maps.All(log.devices)) // a table may hold the last map
			log.devices[name] = parts[2] + parts[4]
		}
	case has("loaded meta data") && loadedModel().MatchString(text):
		log.model = baseName(loadedModel().FindStringSubmatch(text)[1])
	case has("build") && startupBuild().MatchString(text):
		log.build = startupBuild().FindStringSubmatch(text)[1]
	case has("error: ") && loadFailure().MatchString(text):
		log.failure, log.failureLine = withoutSecrets(strings.TrimSpace(text)), l.number
	default:
		return false
	}
	return true
}

// chosen returns the GPUs that -dev picks, such as "Vulkan0/Vulkan1", of those that a row or else
// the log lists. It returns none unless it knows them all.
func (l *llamaLog) chosen(devices, backends string, listed []string) (gpus []string) {
	for device := range strings.SplitSeq(strings.ToLower(devices), "/") {
		parts := deviceName().FindStringSubmatch(strings.TrimSpace(device))
		if parts == nil {
			return nil
		}
		index, _ := strconv.Atoi(parts[2]) // the pattern admits only numbers
		logged := l.devices[strings.NewReplacer("rocm", "cuda", "musa", "cuda").Replace(parts[0])]
		switch {
		case index < len(listed) && len(gpuBackend().FindAllString(backends, 2)) == 1:
			gpus = append(gpus, listed[index])
		case logged != "":
			gpus = append(gpus, logged)
		default:
			return nil
		}
	}
	return gpus
}
