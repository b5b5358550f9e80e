package cli

import (
	"github.com/spf13/pflag"

	replicas "github.com/xdspilot/xdspilot/pilot/internal/fleet"
)

func addRolloutFlags(flags *pflag.FlagSet, opts *replicas.Options) {
	flags.Var(&opts.Waves, "rollout", "send each revision in waves, such as 1,10%,100% or cluster=staging,promote,10%@locality.zone=a (default: to everyone at once)")
	flags.DurationVar(&opts.Pause, "rollout-pause", replicas.DefaultPause, "how long each wave is watched after its last acknowledgement")
	positiveVar(flags, &opts.Grace, "rollout-grace", replicas.DefaultGrace,
		"how long a canary may stay disconnected, and how long waves wait for proxies after a restart")
	opts.Settle = replicas.DefaultSettle
	positiveVar(flags, &opts.History, "history", replicas.DefaultHistory, "number of revisions to keep for rollback")
}
