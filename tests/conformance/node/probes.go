//go:build linux

package node

import (
	"context"
	"crypto/tls"
	"fmt"
	"iter"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// prober makes a new connection each time and trusts any certificate, as a kubelet does.
var prober = &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}

// runProbes keeps the container's readiness until ctx ends, and calls dead if
// its startup or liveness probe fails.
func (in *instance) runProbes(ctx context.Context, dead func(cause error)) {
	setReady := func(ready bool) { in.pod.report(func() { in.status.Ready = ready }) }
	if in.StartupProbe != nil {
		for err := range in.verdicts(ctx, in.StartupProbe) {
			if err != nil {
				dead(err)
				return
			}
			setReady(in.ReadinessProbe == nil)
			break
		}
	}
	var liveness sync.WaitGroup
	defer liveness.Wait()
	liveness.Go(func() {
		for err := range in.verdicts(ctx, in.LivenessProbe) {
			if err != nil {
				dead(err)
				return
			}
		}
	})
	for err := range in.verdicts(ctx, in.ReadinessProbe) {
		setReady(err == nil)
	}
}

// verdicts runs a probe, if there is one, and yields its result whenever a run
// of successes or failures reaches its threshold.
func (in *instance) verdicts(ctx context.Context, probe *corev1.Probe) iter.Seq[error] {
	return func(yield func(error) bool) {
		if probe == nil {
			return
		}
		var successes, failures int32
		for pause := seconds(probe.InitialDelaySeconds); sleep(ctx, pause); pause = seconds(probe.PeriodSeconds) {
			attempt, cancel := context.WithTimeout(ctx, seconds(probe.TimeoutSeconds))
			err := in.act(attempt, probe.ProbeHandler)
			cancel()
			if err == nil {
				successes, failures = successes+1, 0
			} else {
				successes, failures = 0, failures+1
			}
			if ctx.Err() != nil || (successes == probe.SuccessThreshold || failures == probe.FailureThreshold) && !yield(err) {
				return
			}
		}
	}
}

// act does what a probe or a hook says.
func (in *instance) act(ctx context.Context, action corev1.ProbeHandler) error {
	switch {
	case action.Exec != nil:
		_, err := in.exec(ctx, action.Exec.Command)
		return err
	case action.HTTPGet != nil:
		return in.get(ctx, action.HTTPGet)
	case action.TCPSocket != nil:
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", in.address(action.TCPSocket.Port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return notSimulated("this kind of probe or hook")
}

func (in *instance) get(ctx context.Context, action *corev1.HTTPGetAction) error {
	url := strings.ToLower(string(action.Scheme)) + "://" + in.address(action.Port) + "/" + strings.TrimPrefix(action.Path, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	response, err := prober.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	return nil
}

func (in *instance) address(port intstr.IntOrString) string {
	number := port.IntValue()
	for _, named := range in.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = int(named.ContainerPort)
		}
	}
	return net.JoinHostPort(in.pod.ip.String(), strconv.Itoa(number))
}
