package sweep

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func scheduleOf(text, zone string) (*Schedule, error) {
	s, err := Parse("s.yaml", fmt.Appendf(nil, "model: m.gguf\nschedule: %q\ntimezone: %s", text, zone))
	if err != nil {
		return nil, err
	}
	return s.Schedule, nil
}

// Between them, these zones change their clocks at midnight, at two, and by half an hour.
func TestAYearOfTicksHasEachDayOnce(t *testing.T) {
	for _, zone := range []string{"Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"} {
		for _, text := range []string{"30 2 * * *", "15 2 * * *", "45 1 * * *", "0 0 * * *", "30 23 * * *"} {
			s, err := scheduleOf(text, zone)
			if err != nil {
				t.Fatal(err)
			}
			tick := time.Date(2026, 12, 31, 23, 59, 0, 0, s.zone)
			for day := 1; day <= 365; day++ {
				previous := tick
				if tick = s.Next(previous); tick.YearDay() != day {
					t.Fatalf("%s: after %s comes %s", s.Text, previous, tick)
				}
				// A daemon that restarts at any moment between them finds the same tick.
				for moment := previous; moment.Before(tick); moment = moment.Add(50 * time.Minute) {
					if next := s.Next(moment); !next.Equal(tick) {
						t.Fatalf("%s: from %s comes %s, want %s", s.Text, moment, next, tick)
					}
				}
			}
		}
	}
}

func TestTicks(t *testing.T) {
	for _, c := range [][3]string{
		{"30 2 * * *", "2027-03-28T00:00:00Z", "03-28 03:00 CEST"},
		{"30 2 * * *", "2027-10-31T00:00:00Z", "10-31 02:30 CEST"},
		{"0 4 * * 7", "2027-01-01T00:00:00Z", "01-03 04:00 CET"},
		{"0 4 * * 5-7", "2027-01-02T12:00:00Z", "01-03 04:00 CET"},
		{"0 4 * * 1,7", "2027-01-01T00:00:00Z", "01-03 04:00 CET"},
		{"@daily", "2027-01-01T00:00:00Z", "01-02 00:00 CET"},
		{"@every 6h", "2027-01-01T01:00:00Z", "01-01 07:00 CET"},
		{"0 0 29 2 *", "2027-01-01T00:00:00Z", "02-29 00:00 CET"},
	} {
		s, err := scheduleOf(c[0], "Europe/Berlin")
		from, _ := time.Parse(time.RFC3339, c[1])
		if err != nil {
			t.Fatal(err)
		}
		if got := s.Next(from).In(s.zone).Format("01-02 15:04 MST"); got != c[2] {
			t.Errorf("%s after %s is %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestBadSchedules(t *testing.T) {
	for text, want := range map[string]string{
		"TZ=": "own zone", "CRON_TZ=UTC": "own zone", "0 0 30 2 *": "never fires", "@every -1h": "no usable period", "@every 0s": "no usable period",
		"0 0 * * 8": "is no schedule", "* * * * * *": "is no schedule", "nightly": "is no schedule", ", * * * *": "never fires",
	} {
		if _, err := scheduleOf(text, "UTC"); err == nil || !strings.HasPrefix(err.Error(), "s.yaml:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
	if _, err := scheduleOf("@daily", "Mars/Olympus"); err == nil || !strings.HasPrefix(err.Error(), "s.yaml:3: unknown timezone") {
		t.Error(err)
	}
}
