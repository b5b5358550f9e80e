package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

const (
	apiTimeout     = 5 * time.Second
	maxAPIResponse = 1 << 20
)

// errOutage is wrapped where the API server gave no answer, as opposed to a no.
var errOutage = errors.New("the API server is unavailable")

// apiServer makes the two calls that checking tokens needs. It speaks plain
// JSON, because client-go's typed clients link every API group into the binary.
type apiServer struct {
	client *http.Client
	url    string
}

type reviewStatus struct {
	Authenticated bool     `json:"authenticated"`
	Audiences     []string `json:"audiences"`
	Error         string   `json:"error"`
	User          struct {
		Username string `json:"username"`
	} `json:"user"`
}

// accepts checks the audience too, as TokenReview's documentation demands: an
// authenticator that knows nothing of audiences says yes without one.
func (s reviewStatus) accepts(subject, audience string) bool {
	return s.Authenticated && s.User.Username == subject && slices.Contains(s.Audiences, audience)
}

func (a apiServer) review(ctx context.Context, token, audience string) (reviewStatus, error) {
	request, err := json.Marshal(map[string]any{
		"apiVersion": "authentication.k8s.io/v1",
		"kind":       "TokenReview",
		"spec":       map[string]any{"token": token, "audiences": []string{audience}},
	})
	if err != nil {
		return reviewStatus{}, err
	}
	var response struct {
		Status reviewStatus `json:"status"`
	}
	err = a.call(ctx, http.MethodPost, "/apis/authentication.k8s.io/v1/tokenreviews", request, &response)
	return response.Status, err
}

func (a apiServer) call(ctx context.Context, method, path string, body []byte, result any) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, a.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	if err != nil {
		return fmt.Errorf("%w: %w", errOutage, err)
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests:
		return fmt.Errorf("%w: %s", errOutage, response.Status)
	case code == http.StatusUnauthorized:
		return fmt.Errorf("%s: the API server does not accept this server's own credentials", response.Status)
	case code == http.StatusForbidden:
		return fmt.Errorf("%s: this server lacks the right to %s %s", response.Status, method, path)
	case code >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAPIResponse)).Decode(result); err != nil {
		return fmt.Errorf("%w: %w", errOutage, err)
	}
	return nil
}
