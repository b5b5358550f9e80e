package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/traffic"
	"github.com/xdspilot/xdspilot/pilot/internal/server"
)

func addTrafficFlags(flags *pflag.FlagSet, opts *server.TrafficOptions) {
	flags.Var(lowTrafficFlag{opts}, "rollout-low-traffic", "what a wave with too little traffic to judge does: continue, or wait for more or for pilot rollout promote")
	flags.Var(checkFlag{opts}, "rollout-check", "outside gate for each wave: a URL to POST to, or the URL of a Prometheus, a space and a query (repeatable)")
}

type lowTrafficFlag struct{ opts *server.TrafficOptions }

func (lowTrafficFlag) Type() string { return "action" }

func (f lowTrafficFlag) String() string {
	if f.opts.WaitOnLowTraffic {
		return "wait"
	}
	return "continue"
}

func (f lowTrafficFlag) Set(text string) error {
	if text != "wait" && text != "continue" {
		return errors.New("must be continue or wait")
	}
	f.opts.WaitOnLowTraffic = text == "wait"
	return nil
}

// checkFlag is no pflag.SliceValue, whose variable would be split at the commas of a query. In the
// variable, each check after the first begins a line.
type checkFlag struct{ opts *server.TrafficOptions }

var nextCheck = regexp.MustCompile(`\n\s*(https?://)`)

func (checkFlag) Type() string   { return "check" }
func (checkFlag) String() string { return "" }

func (f checkFlag) Set(text string) error {
	for one := range strings.SplitSeq(nextCheck.ReplaceAllString(strings.TrimSpace(text), "\x00$1"), "\x00") {
		name := "check"
		if n := len(f.opts.Checks); n > 0 {
			name = fmt.Sprint("check ", n+1)
		}
		check, err := traffic.ParseCheck(name, one)
		if err != nil {
			return err
		}
		f.opts.Checks = append(f.opts.Checks, check)
	}
	return nil
}
