package discovery

import (
	"runtime"
	"time"
)

// A push costs much the same for one change as for fifty. So when changes keep coming,
// pushes are spaced out and carry more each. The streams of a view take turns in cohorts,
// and each cohort gets the view as it is when its turn comes. Were all to go at once, the
// last would get a view that is older by the time that the others took.
const (
	// pushSpacing, divided by the processors, is the time that is set aside for each push.
	// A push takes about a fifth of it.
	pushSpacing = 280 * time.Microsecond
	// longestRound bounds the time that is set aside for a push to every stream.
	longestRound = 140 * time.Millisecond
	// pushCredit lets two rounds go without a pause, so that occasional changes never wait.
	pushCredit = 2 * longestRound

	// A view gets another cohort when all have cohortSize members. Each cohort sees other
	// versions and so shares less with the rest, which is why there are few.
	cohortSize = 64
	maxCohorts = 8
)

// publish gives each cohort the newest state of its view, no faster than the budget allows.
func (s *Server) publish(batch []*subscribers) {
	spacing := s.spacing()
	for _, subs := range batch {
		time.Sleep(time.Until(s.spentUntil))
		if earliest := time.Now().Add(-pushCredit); s.spentUntil.Before(earliest) {
			s.spentUntil = earliest
		}
		s.spentUntil = s.spentUntil.Add(time.Duration(subs.publish()) * spacing)
	}
}

// spacing returns the time to set aside for one push.
func (s *Server) spacing() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	round := min(longestRound, s.config.DebounceMax)
	return min(pushSpacing/time.Duration(runtime.GOMAXPROCS(0)), round/time.Duration(max(1, len(s.streams))))
}
