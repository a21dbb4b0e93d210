// Package models names, writes and quantizes GGUF files.
package models

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const quantName = `(?:UD-)?(?:(?:I|T)?Q[1-8](?:_[A-Z0-9]{1,3}){1,3}|B?F16|F32|FP16|FP32|MXFP4(?:_MOE)?|NVFP4)`

var (
	shardSuffix = regexp.MustCompile(`-(\d{5})-of-(\d{5})(\.gguf)?$`)
	// The last quant in the name counts: "Model-F16-Q4_0" was made from an F16.
	quantInName = regexp.MustCompile(`(?i)^(?:(.*)[-._])?(` + quantName + `)([-._].*)?$`)
	quantAlone  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,31}$`)
)

// SplitName reads a model's name and its quant, if any, from a file's name.
func SplitName(path string) (model, quant string) {
	name := filepath.Base(path)
	if strings.EqualFold(filepath.Ext(name), ".gguf") {
		name = name[:len(name)-len(".gguf")]
	}
	name = shardSuffix.ReplaceAllString(name, "")
	parts := quantInName.FindStringSubmatch(name)
	if parts == nil {
		return name, ""
	}
	before, quant := parts[1], strings.ToUpper(parts[2])
	if trimmed, ok := strings.CutSuffix(before, "-UD"); ok {
		before, quant = trimmed, "UD-"+quant
	}
	return strings.TrimLeft(before+parts[3], "-._"), quant
}

// CanonicalQuant returns a quant's usual spelling, or says why it is none.
func CanonicalQuant(quant string) (string, error) {
	if !quantAlone.MatchString(quant) {
		return "", fmt.Errorf("%q is not the name of a quantization; write one such as Q4_K_M", quant)
	}
	return strings.ToUpper(quant), nil
}

// Shards returns all the files of the model that path belongs to, in order.
func Shards(path string) []string {
	parts := shardSuffix.FindStringSubmatch(path)
	if parts == nil {
		return []string{path}
	}
	count, _ := strconv.Atoi(parts[2]) // five digits
	shards := make([]string, max(count, 1))
	for i := range shards {
		shards[i] = fmt.Sprintf("%s-%05d-of-%s%s", strings.TrimSuffix(path, parts[0]), i+1, parts[2], parts[3])
	}
	return shards
}
