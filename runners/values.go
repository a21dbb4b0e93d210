package runners

import (
	"fmt"
	"strconv"
	"strings"
)

// Whole checks a setting that is a whole number.
func Whole(key, value string, least, most int) (string, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return "", fmt.Errorf("%s cannot be %q; write a whole number from %d to %d, or a list such as [a, b]", key, value, least, most)
	}
	return strconv.Itoa(n), nil
}

// Switch checks a setting that is on or off.
func Switch(key, value string) (string, error) {
	switch strings.ToLower(value) {
	case "on", "true", "yes", "1":
		return "on", nil
	case "off", "false", "no", "0":
		return "off", nil
	}
	return "", fmt.Errorf("%s cannot be %q; choose from on, off", key, value)
}
