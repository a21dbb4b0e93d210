// Package gpuname compares the names that drivers give to GPUs. One card is
// "AMD Radeon RX 7900 XTX (RADV NAVI31)" to Vulkan and "Radeon RX 7900 XTX" to ROCm.
package gpuname

import (
	"regexp"
	"strings"
)

var (
	// aside matches a driver's own addition, and marks such as (TM).
	aside     = regexp.MustCompile(`\([^()]*\)`)
	filler    = regexp.MustCompile(`\b(amd|ati|nvidia|intel|apple|graphics|series|gpu)\b`)
	separator = regexp.MustCompile(`[^a-z0-9]+`)
	software  = regexp.MustCompile(`(?i)llvmpipe|lavapipe|swiftshader|basic render|software raster|\b(cpu|processor)\b`)
	backend   = regexp.MustCompile(`^(.*?)\d*$`)
)

// Model returns what is left of a name without the words on which drivers disagree.
func Model(name string) string {
	words := separator.ReplaceAllString(aside.ReplaceAllString(strings.ToLower(name), " "), " ")
	return strings.Join(strings.Fields(filler.ReplaceAllString(words, " ")), " ")
}

// MayBeSame reports whether two names can stand for one card. That includes a
// name without a model, such as the "AMD Radeon Graphics" that ROCm gives to
// any card that is newer than its tables.
func MayBeSame(a, b string) bool {
	if Model(a) == Model(b) {
		return true
	}
	return Vendor(a) != "" && Vendor(a) == Vendor(b) && (!HasModel(a) || !HasModel(b))
}

// HasModel reports whether a name says more than its maker.
func HasModel(name string) bool {
	return Vendor(name) == "" || strings.ContainsAny(Model(name), "0123456789")
}

// Vendor returns the maker in lower case, or "" if the name does not show it.
func Vendor(name string) string {
	for _, word := range strings.Fields(separator.ReplaceAllString(strings.ToLower(name), " ")) {
		switch word {
		case "amd", "radeon", "radv":
			return "amd"
		case "nvidia", "geforce", "quadro", "tesla":
			return "nvidia"
		case "intel", "apple":
			return word
		}
	}
	return ""
}

// IsSoftware reports whether the name is that of a CPU in the guise of a GPU.
// Mesa names a Ryzen's real one after the processor.
func IsSoftware(name string) bool {
	return software.MatchString(name) && !strings.Contains(name, "RADV")
}

// Backend returns the backend of one of llama.cpp's devices: Vulkan for Vulkan1.
func Backend(device string) string { return backend.FindStringSubmatch(device)[1] }
