package formats

import (
	"strings"
)

const quantName = `(?:UD-)?(?:(?:I|T)?Q[1-8](?:_[A-Z0-9]{1,3}){1,3}|B?F16|F32|FP16|FP32|MXFP4(?:_MOE)?|NVFP4)`

var (
	shardSuffix = pattern(`-\d{5}-of-\d{5}$`)
	// The last quant in the name counts: "Model-F16-Q4_0" was made from an F16.
	quantInName = pattern(`(?i)^(?:(.*)[-._])?(` + quantName + `)([-._].*)?$`)
)

// SplitModelName reads a model's name and its quant, if any, from a file's name without its folder.
func SplitModelName(name string) (model, quant string) {
	if stem := len(name) - len(".gguf"); stem >= 0 && strings.EqualFold(name[stem:], ".gguf") {
		name = name[:stem]
	}
	name = shardSuffix().ReplaceAllString(name, "")
	parts := quantInName().FindStringSubmatch(name)
	if parts == nil {
		return name, ""
	}
	before, quant := parts[1], strings.ToUpper(parts[2])
	if trimmed, ok := strings.CutSuffix(before, "-UD"); ok {
		before, quant = trimmed, "UD-"+quant
	}
	return strings.TrimLeft(before+parts[3], "-._"), quant
}

// baseName takes the folders off a path from any system.
func baseName(path string) string { return path[strings.LastIndexAny(path, `/\`)+1:] }

var modelType = pattern(`(?i)^(.*?) ?(?:\(guessed\) )?(?:mostly |all )?\b(` + quantName + `)(?: - (small|medium|large)| (moe))?(?: - [\d.]+ bpw|, some F16| \(guessed\))*$`)

// splitModelType reads llama-bench's description of a model, such as "llama 7B Q4_K - Medium".
func splitModelType(description string) (model, quant string) {
	parts := modelType().FindStringSubmatch(description)
	if parts == nil {
		return description, ""
	}
	quant = strings.ToUpper(parts[2])
	switch {
	case parts[4] != "":
		quant += "_MOE"
	case parts[3] != "" && (quant != "Q2_K" || !strings.EqualFold(parts[3], "medium")): // llama-quantize calls that one Q2_K
		quant += "_" + strings.ToUpper(parts[3][:1])
	}
	return parts[1], quant
}

var commitHash = pattern(`^[0-9a-f]{7,64}$`)
