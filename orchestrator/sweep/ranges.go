package sweep

import (
	"fmt"
	"regexp"
	"strconv"
)

// aRange is llama-bench's: FIRST-LAST, FIRST-LAST+STEP or FIRST-LAST*FACTOR.
var aRange = regexp.MustCompile(`(\d{1,9})-(\d{1,9})(?:([+*])(\d{1,9}))?`)

// spelledOut returns the values as spell gives them, with ranges written out. What
// spell takes as it stands is no range, so that a command's 2024-10 stays text.
func spelledOut(key string, values []string, spell func(string) (string, error)) (spelled []string, err error) {
	var add func(value string) error
	add = func(value string) error {
		one, err := spell(value)
		at := aRange.FindStringIndex(value)
		switch {
		case len(spelled) == mostValues:
			return fmt.Errorf("%s has more than %d values; give it fewer, or a range with a larger step", key, mostValues)
		case err == nil:
			spelled = append(spelled, one)
			return nil
		case at == nil:
			return err
		}
		numbers, err := numbersOf(value[at[0]:at[1]])
		for i := 0; i < len(numbers) && err == nil; i++ {
			err = add(value[:at[0]] + strconv.Itoa(numbers[i]) + value[at[1]:])
		}
		return err
	}
	for _, value := range values {
		if err := add(value); err != nil {
			return nil, err
		}
	}
	return spelled, nil
}

// numbersOf stops just past the most values that a list may have.
func numbersOf(text string) (numbers []int, err error) {
	parts := aRange.FindStringSubmatch(text)
	number := func(part int) int {
		n, _ := strconv.Atoi(parts[part]) // the pattern admits only numbers
		return n
	}
	next := map[string]func(int) int{
		"": func(n int) int { return n + 1 }, "+": func(n int) int { return n + number(4) }, "*": func(n int) int { return n * number(4) },
	}[parts[3]]
	first, last := number(1), number(2)
	if first > last || next(first) <= first {
		return nil, fmt.Errorf("the range %s does not rise; write one such as 1-8, 0-8192+2048 or 128-2048*2", text)
	}
	for n := first; n <= last && len(numbers) <= mostValues; n = next(n) {
		numbers = append(numbers, n)
	}
	return numbers, nil
}
