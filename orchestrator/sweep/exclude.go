package sweep

// Exclude drops the cells that have a value, as a line of "exclude" would.
func (s *Sweep) Exclude(key, value string) {
	s.excludes = append(s.excludes, exclusion{{key: key, values: []string{value}}})
}
