package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// completionTimeout keeps a server that does not answer from freezing the shell.
const completionTimeout = 3 * time.Second

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // fails only for a flag that does not exist
}

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

// suggest completes from the replicas' answers to a call. A completion cannot
// show an error, so replicas that fail are left out.
func suggest[T any](cmd *cobra.Command, f *serverFlags, c call, typed string, words func(T) []string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	replicas, _ := f.replicas(ctx)
	answers, _ := askAll[T](ctx, replicas, c)
	var all []string
	for _, a := range answers {
		all = append(all, words(a.Value)...)
	}
	all = slices.DeleteFunc(all, func(word string) bool { return !strings.HasPrefix(word, typed) })
	slices.Sort(all)
	return slices.Compact(all), cobra.ShellCompDirectiveNoFileComp
}

func (f *serverFlags) completeProxies(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return suggest(cmd, f, get("/proxies", "q", typed), typed, func(list api.ProxyList) (ids []string) {
		for _, p := range list.Proxies {
			// A proxy chooses its own id, and some shells expand what they are offered.
			if !strings.ContainsAny(p.ID, "$`\\\"'<>|&;(){} ") {
				ids = append(ids, p.ID)
			}
		}
		return ids
	})
}

func (f *serverFlags) completeRevisions(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return suggest(cmd, f, get("/history"), typed, func(history api.History) (names []string) {
		for _, r := range history.Revisions {
			names = append(names, cobra.CompletionWithDesc(r.Name, r.Cause))
		}
		return names
	})
}

func stringsOf[T any](values []T) []string {
	var all []string
	for _, value := range values {
		all = append(all, fmt.Sprint(value))
	}
	return all
}
