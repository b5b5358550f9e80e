package cli

import (
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

func addRolloutFlags(flags *pflag.FlagSet, opts *rollout.Options) {
	flags.Var(&opts.Waves, "rollout", "send each revision in waves, such as 1,10%,100% (default: to everyone at once)")
	flags.DurationVar(&opts.Pause, "rollout-pause", rollout.DefaultPause, "time from one wave's last acknowledgement to the next wave")
	positiveVar(flags, &opts.Grace, "rollout-grace", rollout.DefaultGrace,
		"how long a canary may stay disconnected, and how long waves wait for proxies after a restart")
	positiveVar(flags, &opts.History, "history", rollout.DefaultHistory, "number of revisions to keep for rollback")
}
