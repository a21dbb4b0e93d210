package sweep

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zones of its own

	"github.com/robfig/cron/v3"
)

// A Schedule says when the daemon runs a sweep.
type Schedule struct {
	// Text is the schedule as it was written, with its zone.
	Text string
	zone *time.Location
	// Either fields, which is evaluated in UTC, or every is set.
	fields cron.Schedule
	every  time.Duration
}

func parseSchedule(text string, zone *time.Location) (*Schedule, error) {
	s := &Schedule{Text: text + " " + zone.String(), zone: zone}
	if strings.Contains(text, "TZ=") {
		return nil, errors.New(`a schedule cannot name its own zone; set "timezone: Europe/Berlin" beside it`)
	}
	if period, ok := strings.CutPrefix(text, "@every"); ok {
		var err error
		if s.every, err = time.ParseDuration(strings.TrimSpace(period)); err != nil || s.every < time.Second {
			return nil, fmt.Errorf("%q has no usable period; write one of a second or more, as in @every 6h", text)
		}
		return s, nil
	}
	fields := strings.Fields(text)
	if len(fields) == 5 {
		fields[4] = withSundayAsZero(fields[4])
	}
	var err error
	if s.fields, err = cron.ParseStandard("TZ=UTC " + strings.Join(fields, " ")); err != nil {
		return nil, fmt.Errorf(`%q is no schedule (%w); write minute, hour, day, month and weekday, as in "30 2 * * *"`, text, err)
	}
	// The search looks five years ahead, which from here holds a leap day.
	if s.fields.Next(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, fmt.Errorf("%q never fires, since that month has no such day; choose another", text)
	}
	return s, nil
}

// withSundayAsZero rewrites the weekday 7, which cron accepts and the parser does not.
func withSundayAsZero(weekdays string) string {
	items := strings.Split(weekdays, ",")
	for i, item := range items {
		days, stride, _ := strings.Cut(item, "/")
		first, isRange := strings.CutSuffix(days, "-7")
		from, fromErr := strconv.Atoi(first)
		step, stepErr := strconv.Atoi(stride)
		if stride == "" {
			step, stepErr = 1, nil
		}
		if fromErr != nil || stepErr != nil || step < 1 || from < 0 || from > 7 || !isRange && from != 7 {
			continue
		}
		var listed []string
		for day := from; day <= 7; day += min(step, 8) {
			listed = append(listed, strconv.Itoa(day%7))
		}
		items[i] = strings.Join(listed, ",")
	}
	return strings.Join(items, ",")
}

// Next returns the first tick after t. Each reading of the zone's clock that the
// schedule names gives one tick: when the clock first reaches or passes it. So
// 02:30 fires at 03:00 on the day that skips it, and once on the day that has it twice.
func (s *Schedule) Next(t time.Time) time.Time {
	if s.every > 0 {
		// Counted from a fixed start, so that every daemon finds the same ticks.
		return t.Truncate(s.every).Add(s.every)
	}
	for reading := s.clockAt(t); ; {
		if reading = s.fields.Next(reading); reading.IsZero() {
			return reading
		}
		if tick := s.firstReaching(reading); tick.After(t) {
			return tick
		}
	}
}

// clockAt returns what the zone's clock shows at t, as a time in UTC.
func (s *Schedule) clockAt(t time.Time) time.Time {
	_, offset := t.In(s.zone).Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// firstReaching walks the zone's periods of one offset, from well before the reading.
func (s *Schedule) firstReaching(reading time.Time) time.Time {
	for from := reading.Add(-24 * time.Hour); ; {
		_, end := from.In(s.zone).ZoneBounds()
		tick := from.Add(max(0, reading.Sub(s.clockAt(from))))
		if !end.After(from) || tick.Before(end) {
			return tick.In(s.zone)
		}
		from = end
	}
}
