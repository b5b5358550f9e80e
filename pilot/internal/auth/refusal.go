package auth

import (
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// reason is the kind of a refusal. It labels a metric, so there are few.
type reason string

const (
	reasonMissing     reason = "missing"     // no credential
	reasonInvalid     reason = "invalid"     // a credential that could not be verified
	reasonExpired     reason = "expired"     // a credential that was valid once
	reasonForbidden   reason = "forbidden"   // known, and without the right
	reasonOrigin      reason = "origin"      // sent by a web page
	reasonUnavailable reason = "unavailable" // could not be checked
	reasonHandshake   reason = "handshake"   // TLS failed
)

// maxMessage bounds a refusal's text, parts of which come from the caller.
const maxMessage = 500

// refusal is a "no" with its cause. Its message never holds a credential.
type refusal struct {
	reason  reason
	message string
}

func refuse(why reason, format string, args ...any) *refusal {
	return &refusal{why, fmt.Sprintf("%.*s", maxMessage, fmt.Sprintf(format, args...))}
}

func (r *refusal) grpcError() error {
	switch r.reason {
	case reasonForbidden:
		return status.Error(codes.PermissionDenied, r.message)
	case reasonUnavailable:
		return status.Error(codes.Unavailable, r.message)
	default:
		return status.Error(codes.Unauthenticated, r.message)
	}
}

func (r *refusal) httpStatus() int {
	switch r.reason {
	case reasonForbidden, reasonOrigin:
		return http.StatusForbidden
	case reasonUnavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusUnauthorized
	}
}
