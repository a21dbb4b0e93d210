package process

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

var (
	secretName = regexp.MustCompile(`(?i)PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|WEBHOOK|(TOKEN|APIKEY)(_|$)|` +
		`(^|_)(KEY|PASS|AUTH|PAT|JWT|COOKIE|DSN)(_|$)|_PWD$|^PG[A-Z]+$|^(BENCHD_DB|DATABASE_URL)$|^GIT_CONFIG_(VALUE_|PARAMETERS)`)
	// A password in a URL, or in a connection string.
	secretValue    = regexp.MustCompile(`(?i)://[^/@\s]*:[^@\s]*@|https?://[^/@\s]+@|(password|token|secret)=|\b(hf|gh[pousr])_[a-z0-9]{20,}`)
	credentialName = regexp.MustCompile(`(?i)(token|password|passwd|secret|api[-_]?key|^-hft)$`)
)

// IsSecret reports whether a variable looks like a password or a token.
func IsSecret(name, value string) bool {
	return secretName.MatchString(name) || secretValue.MatchString(value)
}

// IsCredential is IsSecret for a setting or a flag and its value. It asks for
// more, since a benchmark may well have a "key", or a number for "token".
func IsCredential(name, value string) bool {
	return credentialName.MatchString(name) && len(value) >= 6 && strings.ContainsFunc(value, unicode.IsLetter) || secretValue.MatchString(value)
}

// judged remembers IsSecret for each inherited variable. The patterns would
// otherwise run several times in the gap between two launches.
var judged sync.Map

// Environment returns what a child with these overrides sees. See Spec.Env.
func Environment(overrides []string) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		secret, known := judged.Load(variable)
		if !known {
			name, value, _ := strings.Cut(variable, "=")
			secret = IsSecret(name, value)
			judged.Store(variable, secret)
		}
		return secret == true
	})
	for _, override := range overrides {
		name, _, hasValue := strings.Cut(override, "=")
		env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
		if hasValue {
			env = append(env, override)
		}
	}
	return env
}

// Getenv returns one variable as a child with these overrides sees it.
func Getenv(overrides []string, name string) string {
	for _, variable := range Environment(overrides) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}
