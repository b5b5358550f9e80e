package envoycheck

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// runTimeout bounds one run of Envoy.
const runTimeout = 5 * time.Minute

// An Envoy is a binary that has been seen to validate configs.
type Envoy struct{ path, release string }

var versionLine = regexp.MustCompile(`version: \w+/(\d+\.\d+\.[\w.-]+)/`)

// Find checks that path, or the program of that name on PATH, is a working Envoy.
func Find(ctx context.Context, path string) (*Envoy, error) {
	e := &Envoy{path: path}
	out, err := e.run(ctx, nil, "--version")
	if err != nil {
		return nil, err
	}
	match := versionLine.FindStringSubmatch(out)
	if match == nil {
		return nil, fmt.Errorf("%s is not Envoy: its --version names no release", path)
	}
	e.release = match[1]
	return e, nil
}

func (e *Envoy) String() string { return "Envoy " + e.release }

const (
	// standardInput is the only path to stdin that Envoy agrees to read.
	standardInput   = "/dev/fd/0"
	complaintPrefix = "error initializing configuration '" + standardInput + "': "
)

// load returns Envoy's complaint about a bootstrap, or "" if it has none.
func (e *Envoy) load(ctx context.Context, bootstrap object) (string, error) {
	text, err := json.Marshal(bootstrap)
	if err != nil {
		return "", err
	}
	// Some of Envoy's rules apply only with more than one worker.
	out, err := e.run(ctx, text, "--mode", "validate", "--config-path", standardInput, "--concurrency", "2",
		"--reject-unknown-dynamic-fields", "--log-level", "critical", "--log-format", "%v")
	exit, failed := errors.AsType[*exec.ExitError](err)
	if !failed {
		return "", err
	}
	if _, complaint, ok := strings.Cut(out, complaintPrefix); ok {
		return tidy(strings.ReplaceAll(complaint, string(text), "")), nil
	}
	if !exit.Exited() || strings.Contains(out, "Backtrace") {
		return fmt.Sprintf("it crashes (%s)", exit), nil
	}
	line, _, _ := strings.Cut(strings.TrimSpace(out), "\n")
	return "", fmt.Errorf("%w: %.200s", err, line)
}

func (e *Envoy) run(ctx context.Context, input []byte, args ...string) (output string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, runTimeout, fmt.Errorf("no answer in %s", runTimeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, e.path, args...)
	cmd.Stdin, cmd.WaitDelay = bytes.NewReader(input), time.Second
	out, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		err = fmt.Errorf("running %s: %w", e.path, err)
	}
	return string(out), err
}

// noise matches the parts of Envoy's complaints that would not help the author: references to the static
// config that we generated, and dumps of whole messages.
var noise = regexp.MustCompile(`(?s)^.*\n: |goo\.gle/debug\w+|` +
	`\w+ValidationError\.[^:]+: embedded message failed validation \| caused by |` +
	`invalid JSON\s+in\s+\S+\s+@\s+\S+\s|,?\s+near\s+\d+:\d+\s+\(offset\s+\d+\)|:\s+\{".*`)

// tidy puts a complaint on one line and removes the noise, so that the same fault gives the same text.
func tidy(complaint string) string {
	complaint = strings.Join(strings.Fields(noise.ReplaceAllString(complaint, "")), " ")
	if complaint = strings.TrimRight(complaint, ": "); complaint == "" {
		return "it gives no reason"
	}
	return complaint
}
