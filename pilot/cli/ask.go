package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// A call is a request to the admin API.
type call struct {
	method, route string
	query         url.Values
	body          any
}

func get(route string, parameters ...string) call {
	return call{method: http.MethodGet, route: route}.with(parameters...)
}

// with adds query parameters, given as pairs of name and value. It leaves out those with no value.
func (c call) with(parameters ...string) call {
	query := url.Values{}
	maps.Copy(query, c.query)
	for pair := range slices.Chunk(parameters, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	c.query = query
	return c
}

func post(route string, body any) call {
	return call{method: http.MethodPost, route: route, body: body}
}

// A serverError is a replica's own account of why a call failed.
type serverError struct {
	code    int
	message string
}

func (e *serverError) Error() string { return e.message }

func hasCode(err error, code int) bool {
	failure, ok := errors.AsType[*serverError](err)
	return ok && failure.code == code
}

// isNotFound reports whether a replica has no such proxy, resource or revision.
func isNotFound(err error) bool { return hasCode(err, http.StatusNotFound) }

var errNoSuchRoute = errors.New("it does not have this command; is it a pilot server, and of this release?")

func isNoSuchRoute(err error) bool { return errors.Is(err, errNoSuchRoute) }

// An unreachableError is a failure to get any answer from a replica.
type unreachableError struct{ error }

func (e unreachableError) Unwrap() error { return e.error }

// isUnreachable reports whether a replica is down, as opposed to having refused a call.
func isUnreachable(err error) bool {
	_, down := errors.AsType[unreachableError](err)
	return down || hasCode(err, http.StatusBadGateway)
}

// ask makes a call to one replica.
func ask[T any](ctx context.Context, r *replica, c call) (answer T, err error) {
	if r.failure != nil {
		return answer, r.failure
	}
	var body []byte
	if c.body != nil {
		if body, err = json.Marshal(c.body); err != nil {
			return answer, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, c.method, r.url+api.Prefix+memberPath(r.member)+c.route+"?"+c.query.Encode(), bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return answer, unreachableError{fmt.Errorf("unreachable (--server takes the server's --http-addr): %w", errors.Unwrap(err))}
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
			return answer, fmt.Errorf("its answer is not that of a pilot server: %w", err)
		}
		return answer, nil
	}
	var failure api.Error
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&failure) != nil || failure.Error == "" {
		err := fmt.Errorf("it answered %d %s; is it a pilot server?", response.StatusCode, http.StatusText(response.StatusCode))
		switch response.StatusCode {
		case http.StatusNotFound, http.StatusMethodNotAllowed:
			err = errNoSuchRoute
		case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout: // from a proxy in front of it
			err = unreachableError{err}
		}
		return answer, err
	}
	return answer, &serverError{response.StatusCode, failure.Error}
}

// An answer is what one replica said.
type answer[T any] struct {
	Replica string `json:"replica"`
	Value   T      `json:"result"`
}

// askAll makes a call to all replicas at once. It returns the answers that it
// got, and an error that names each replica that failed.
func askAll[T any](ctx context.Context, replicas []*replica, c call) ([]answer[T], error) {
	return gather(replicas, func(r *replica) (T, error) { return ask[T](ctx, r, c) })
}

// askAny is askAll for something that only some replicas are expected to have.
func askAny[T any](ctx context.Context, replicas []*replica, c call) ([]answer[T], error) {
	answers, err := askAll[T](ctx, replicas, c)
	failures, _ := errors.AsType[replicaErrors](err)
	if len(answers) == 0 {
		return nil, err
	}
	return answers, slices.DeleteFunc(failures, func(e replicaError) bool { return isNotFound(e.err) }).orNil()
}

// gather does work for all replicas at once, and returns as askAll does.
func gather[T any](replicas []*replica, work func(*replica) (T, error)) ([]answer[T], error) {
	type result struct {
		value T
		err   error
	}
	results := inParallel(replicas, func(r *replica) result {
		value, err := work(r)
		return result{value, err}
	})
	answers := []answer[T]{}
	var failures replicaErrors
	for i, r := range replicas {
		if err := results[i].err; err != nil {
			failures = append(failures, replicaError{r.name, err, r.unlisted})
		} else {
			answers = append(answers, answer[T]{r.name, results[i].value})
		}
	}
	return answers, failures.orNil()
}

func inParallel[T, R any](items []T, work func(T) R) []R {
	results := make([]R, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { results[i] = work(item) })
	}
	group.Wait()
	return results
}

type replicaError struct {
	replica  string
	err      error
	unlisted bool
}

type replicaErrors []replicaError

func (e replicaErrors) orNil() error {
	if len(e) == 0 {
		return nil
	}
	return e
}

// Error says each distinct thing once, with the replicas that said it.
func (e replicaErrors) Error() string {
	var messages []string
	who := map[string][]string{}
	for _, failure := range e {
		message := failure.err.Error()
		if who[message] == nil {
			messages = append(messages, message)
		}
		who[message] = append(who[message], failure.replica)
	}
	for i, message := range messages {
		messages[i] = strings.Join(who[message], ", ") + ": " + message
	}
	return strings.Join(messages, "\n")
}
