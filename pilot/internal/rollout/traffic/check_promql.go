package traffic

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// A promQLCheck runs a query whose every value must be true: a comparison with "bool" gives 1 or 0.
// An empty result is no answer, since a misspelt metric gives one too.
type promQLCheck struct {
	target *url.URL
	client promv1.API
	query  string
}

// placeholder matches what is filled in, with the quotation marks that its author may have put around it.
var placeholder = regexp.MustCompile("[\"'`]?\\$(canaries|revision)\\b[\"'`]?|\\$elapsed\\b")

func newPromQLCheck(target *url.URL, query string) (promQLCheck, error) {
	if name := regexp.MustCompile(`\$[a-zA-Z_]\w*`).FindString(placeholder.ReplaceAllString(query, "")); name != "" {
		return promQLCheck{}, fmt.Errorf("the query has %s; only $canaries, $revision and $elapsed are filled in", name)
	}
	for _, found := range placeholder.FindAllString(query, -1) {
		if found[0] != '$' && found[0] != found[len(found)-1] || found[0] == '$' && strings.ContainsAny(found, "\"'`") {
			return promQLCheck{}, fmt.Errorf("%s must be a whole string of the query, not a part of one", strings.Trim(found, "\"'`"))
		}
	}
	client, err := api.NewClient(api.Config{Address: target.String()})
	return promQLCheck{target, promv1.NewAPI(client), query}, err
}

// fill returns the query for a wave. Proxies choose their own ids, so each is quoted twice over: as
// a regular expression, and as a string of PromQL.
func (c promQLCheck) fill(s wave.Situation) string {
	return placeholder.ReplaceAllStringFunc(c.query, func(found string) string {
		switch strings.Trim(found, "\"'`") {
		case "$elapsed":
			return model.Duration(max(time.Second, s.Now.Sub(s.Began).Truncate(time.Second))).String()
		case "$revision":
			return strconv.Quote(s.Candidate)
		}
		patterns := make([]string, len(s.Canaries))
		for i, id := range s.Canaries {
			patterns[i] = regexp.QuoteMeta(id)
		}
		return strconv.Quote(strings.Join(patterns, "|"))
	})
}

func (c promQLCheck) ask(ctx context.Context, s wave.Situation) (wave.Answer, string) {
	if len(s.Canaries) == 0 && strings.Contains(c.query, "$canaries") {
		return wave.Wait, "the wave has no canaries to ask about"
	}
	value, _, _, err := c.client.Query(ctx, c.fill(s), time.Time{})
	if err != nil {
		return unreachable(c.target, err)
	}
	var results model.Vector
	switch value := value.(type) {
	case model.Vector:
		results = value
	case *model.Scalar:
		results = model.Vector{{Value: value.Value}}
	default:
		return wave.Wait, "the query must give an instant vector or a scalar: " + oneLine(c.query)
	}

	answer, reason := wave.Pass, "the query is true"
	if len(results) == 0 {
		answer, reason = wave.Wait, "the query has no result"
	}
	for _, result := range results {
		switch value := float64(result.Value); {
		case value == 0 && result.Histogram == nil:
			which := ""
			if len(result.Metric) > 0 {
				which = " for " + oneLine(result.Metric.String())
			}
			return wave.Halt, "the query is false" + which + ": " + oneLine(c.query)
		case value != 1:
			answer, reason = wave.Wait, fmt.Sprintf("the query gives %v, not 1 or 0; compare with bool", result.Value)
		}
	}
	return answer, reason + ": " + oneLine(c.query)
}
