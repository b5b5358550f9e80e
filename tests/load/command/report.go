package command

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/xdspilot/xdspilot/tests/load"
)

type report struct {
	OK      bool   `json:"ok"`
	Error   string `json:"error,omitempty"`
	Server  string `json:"server"`
	Framing string `json:"framing"`
	Changes int64  `json:"changes"`

	FullSyncMillis float64     `json:"fullSyncMs"` // zero if it was not reached
	Sync           percentiles `json:"sync"`
	Convergence    percentiles `json:"convergence"`
	Spread         percentiles `json:"spread"`
	Resume         percentiles `json:"resume"`

	Groups []groupReport `json:"groups"`
}

type groupReport struct {
	Behaviour string `json:"behaviour"`
	Proxies   int    `json:"proxies"`
	load.Stats
}

type percentiles struct {
	Count int64   `json:"count"`
	P50   float64 `json:"p50Ms"`
	P90   float64 `json:"p90Ms"`
	P99   float64 `json:"p99Ms"`
	Max   float64 `json:"maxMs"`
}

func percentilesOf(h *load.Histogram) percentiles {
	return percentiles{h.Count(), millis(h.Percentile(50)), millis(h.Percentile(90)), millis(h.Percentile(99)), millis(h.Max())}
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func (r *run) report(err error) report {
	timed := r.groups[0]
	rep := report{
		OK:             err == nil,
		Server:         r.fleet.Server,
		Framing:        "sotw",
		Changes:        r.changes.Load(),
		FullSyncMillis: millis(r.syncTime),
		Sync:           percentilesOf(&timed.Sync),
		Convergence:    percentilesOf(&r.convergence),
		Spread:         percentilesOf(&timed.Spread),
		Resume:         percentilesOf(&timed.Resume),
	}
	if err != nil {
		rep.Error = err.Error()
	}
	if r.fleet.Delta {
		rep.Framing = "delta"
	}
	for _, g := range r.groups {
		rep.Groups = append(rep.Groups, groupReport{g.behaviour, g.size, g.Stats()})
	}
	return rep
}

func (rep report) write(w io.Writer, format string) error {
	if format == "json" {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(rep)
	}
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(t, "PROXIES\tCOUNT\tSYNCED\tRESPONSES\tMB\tREFUSALS\tFETCH TIMEOUTS\tFAILED STREAMS")
	for _, g := range rep.Groups {
		fmt.Fprintf(t, "%s\t%d\t%d\t%d\t%.1f\t%d\t%d\t%d\n",
			g.Behaviour, g.Proxies, g.Synced, g.Responses, float64(g.Bytes)/1e6, g.Refusals, g.Timeouts, g.Failures)
	}
	if rep.Sync.Count > 0 {
		fmt.Fprintln(t, "\nMILLISECONDS\tCOUNT\tP50\tP90\tP99\tMAX")
	}
	for _, row := range []struct {
		label string
		percentiles
	}{
		{"from connecting to a full config", rep.Sync},
		{"from a saved change to each proxy", rep.Convergence},
		{"from the first proxy to each other", rep.Spread},
		{"from a lost stream to a response", rep.Resume},
	} {
		if row.Count > 0 {
			fmt.Fprintf(t, "%s\t%d\t%.1f\t%.1f\t%.1f\t%.1f\n", row.label, row.Count, row.P50, row.P90, row.P99, row.Max)
		}
	}
	if rep.FullSyncMillis > 0 {
		fmt.Fprintf(t, "\nTime to full sync: %.0f ms. Changes made: %d.\n", rep.FullSyncMillis, rep.Changes)
	}
	if rep.OK {
		for _, g := range rep.Groups {
			if g.LastError != "" {
				fmt.Fprintf(t, "Last error of the %s proxies: %s\n", g.Behaviour, g.LastError)
			}
		}
		fmt.Fprintln(t, "Every proxy that follows updates ended with the right content.")
	}
	return t.Flush()
}

// showProgress keeps one line up to date on a terminal, and elsewhere writes one now and then.
func (r *run) showProgress(w io.Writer) (stop func()) {
	if r.quiet {
		return func() {}
	}
	interval, before, after := 5*time.Second, "", "\n"
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		interval, before, after = 200*time.Millisecond, "\r\x1b[K", ""
	}
	done := make(chan struct{})
	var shown sync.WaitGroup
	shown.Go(func() {
		var reported string
		for {
			select {
			case <-done:
				fmt.Fprint(w, before)
				return
			case <-time.After(interval):
			}
			line, lastError := r.progress()
			if lastError != reported {
				reported = lastError
				fmt.Fprintln(w, before+lastError)
			}
			fmt.Fprint(w, before, line, after)
		}
	})
	return func() {
		close(done)
		shown.Wait()
	}
}

// progress returns a line of status and, while no proxy can connect, the reason.
func (r *run) progress() (line, lastError string) {
	var connected, synced, responses int64
	for _, g := range r.groups {
		s := g.Stats()
		connected, synced, responses = connected+s.Connected, synced+s.Synced, responses+s.Responses
	}
	if responses == 0 {
		lastError = r.groups[0].Stats().LastError
	}
	return fmt.Sprintf("%3.0fs %s: %d connected, %d/%d synced, %d changes, %d responses",
		time.Since(r.started).Seconds(), *r.phase.Load(), connected, synced, r.size(), r.changes.Load(), responses), lastError
}
