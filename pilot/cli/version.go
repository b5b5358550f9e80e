package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/admin"
)

// buildInfo is what the Go toolchain recorded in the binary: the tag or pseudo-version of the
// module, and the commit when it was built in a checkout.
type buildInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Date     string `json:"date,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	EnvoyAPI string `json:"envoyAPI,omitempty"`
}

func readBuildInfo() buildInfo {
	info := buildInfo{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, EnvoyAPI: admin.EnvoyAPI()}
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return info
	}
	if build.Main.Version != "" {
		info.Version = build.Main.Version
	}
	for _, setting := range build.Settings {
		switch setting.Key {
		case "vcs.revision":
			info.Commit = setting.Value
		case "vcs.time":
			info.Date = setting.Value
		}
	}
	return info
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version and build information",
		Example: "  pilot version\n  pilot version -o json",
		Args:    cobra.NoArgs,
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		info := readBuildInfo()
		if *format == outputJSON {
			return printJSON(cmd.OutOrStdout(), info)
		}
		text := "pilot " + info.Version + "\n"
		for _, row := range [][2]string{
			{"commit", info.Commit}, {"date", info.Date}, {"go", info.Go}, {"platform", info.Platform}, {"envoy api", info.EnvoyAPI},
		} {
			if row[1] != "" {
				text += fmt.Sprintf("  %-10s %s\n", row[0], row[1])
			}
		}
		_, err := fmt.Fprint(cmd.OutOrStdout(), text)
		return err
	}
	return cmd
}
