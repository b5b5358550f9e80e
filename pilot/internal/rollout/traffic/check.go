package traffic

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

const (
	checkInterval = 2 * time.Second
	checkTimeout  = 10 * time.Second
)

// A Check is a wave gate that asks something outside. It halts as soon as the answer is no. It
// passes only on a yes to a question that was put after the wave's pause, so one that cannot be
// reached keeps the wave waiting.
type Check struct {
	name string
	ask  func(context.Context, wave.Situation) (wave.Answer, string)

	mu      sync.Mutex
	asking  bool
	asked   wave.Situation // the last to which there is an answer
	askedAt time.Time
	verdict wave.Verdict
}

// ParseCheck reads "URL" for an HTTP check, or "URL QUERY" for a PromQL query to the Prometheus at
// that URL.
func ParseCheck(name, text string) (*Check, error) {
	address, query := strings.TrimSpace(text), ""
	if i := strings.IndexFunc(address, unicode.IsSpace); i >= 0 {
		address, query = address[:i], strings.TrimSpace(address[i:])
	}
	target, err := url.Parse(address)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, errors.New("it must begin with an http:// or https:// URL") // which may hold a password
	}
	c := &Check{name: name, ask: httpCheck{target}.ask}
	if query != "" {
		prometheus, err := newPromQLCheck(target, query)
		if err != nil {
			return nil, err
		}
		c.ask = prometheus.ask
	}
	return c, nil
}

// Name implements [wave.Gate].
func (c *Check) Name() string { return c.name }

// Judge implements [wave.Gate]. It gives the last answer, and asks again in the background.
func (c *Check) Judge(s wave.Situation) wave.Verdict {
	if s.Wave == 0 {
		return wave.Verdict{Answer: wave.Pass}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	answered := c.asked.Candidate == s.Candidate && c.asked.Wave == s.Wave && c.asked.Began.Equal(s.Began)
	if !c.asking && (!answered || s.PauseOver != c.asked.PauseOver || s.Now.Sub(c.askedAt) >= checkInterval) {
		c.asking, c.askedAt = true, s.Now
		go c.refresh(s)
	}
	verdict := c.verdict
	switch stale := s.Now.Sub(c.asked.Now) > checkInterval+checkTimeout; {
	case !answered, stale && verdict.Answer == wave.Pass:
		return wave.Verdict{Answer: wave.Wait, Reason: "waiting for an answer"}
	case verdict.Answer == wave.Pass && !c.asked.PauseOver:
		verdict.Answer, verdict.Reason = wave.Wait, "so far, "+verdict.Reason
	}
	return verdict
}

func (c *Check) refresh(s wave.Situation) {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	answer, reason := c.ask(ctx, s)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asking, c.asked, c.verdict = false, s, wave.Verdict{Answer: answer, Reason: reason}
}

// unreachable words a failure without the URL, whose path or query may hold a token.
func unreachable(target *url.URL, err error) (wave.Answer, string) {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return wave.Wait, fmt.Sprintf("no answer from %s: %s", target.Host, oneLine(err.Error()))
}

// oneLine makes text from outside fit to show in status.
func oneLine(text string) string {
	const most = 200
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > most {
		return string(line[:most]) + "…"
	}
	return string(line)
}
