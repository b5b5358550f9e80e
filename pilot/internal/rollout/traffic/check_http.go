package traffic

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// An httpCheck posts the wave to a service, which answers by its status code.
type httpCheck struct{ target *url.URL }

// A question is the body of that request.
type question struct {
	Stable    string    `json:"stable"`
	Candidate string    `json:"candidate"`
	Wave      int       `json:"wave"`
	Began     time.Time `json:"began"`
	Canaries  []string  `json:"canaries"`
}

// checkClient follows no redirect, or a login page would answer 200 in the check's place.
var checkClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (c httpCheck) ask(ctx context.Context, s wave.Situation) (wave.Answer, string) {
	body, _ := json.Marshal(question{s.Stable, s.Candidate, s.Wave, s.Began, append([]string{}, s.Canaries...)}) // plain values
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.target.String(), bytes.NewReader(body))
	if err != nil {
		return unreachable(c.target, err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := checkClient.Do(request)
	if err != nil {
		return unreachable(c.target, err)
	}
	defer response.Body.Close()

	reason := fmt.Sprintf("%s answers %d", c.target.Host, response.StatusCode)
	if text, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)); oneLine(string(text)) != "" { // the code decides
		reason += ": " + oneLine(string(text))
	}
	switch response.StatusCode {
	case http.StatusOK, http.StatusNoContent:
		return wave.Pass, reason
	case http.StatusConflict:
		return wave.Halt, reason
	}
	return wave.Wait, reason
}
