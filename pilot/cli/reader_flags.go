package cli

import (
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// readerFlags are the flags of every command that reads config files.
type readerFlags struct {
	limits      config.Limits
	descriptors []string
}

func (f *readerFlags) register(flags *pflag.FlagSet) {
	defaults := config.DefaultLimits()
	f.registerDescriptors(flags)
	flags.IntVar(&f.limits.FileBytes, "max-file-size", defaults.FileBytes, "size of the largest config file, in bytes")
	flags.IntVar(&f.limits.Depth, "max-depth", defaults.Depth, "deepest nesting in a config file")
	flags.IntVar(&f.limits.AliasBytes, "max-alias-size", defaults.AliasBytes, "most bytes that YAML aliases may add to a config file")
}

func (f *readerFlags) registerDescriptors(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.descriptors, "descriptors", nil, "protobuf descriptor set `FILE` with the types of private extensions (repeatable)")
}

// reader loads the descriptors, and returns a Reader with the limits.
func (f *readerFlags) reader() (check.Reader, error) {
	if min(f.limits.FileBytes, f.limits.Depth, f.limits.AliasBytes) < 1 {
		return check.Reader{}, usageError("--max-file-size, --max-depth and --max-alias-size must be at least 1")
	}
	return check.Reader{Limits: f.limits}, f.loadDescriptors()
}

func (f *readerFlags) loadDescriptors() error {
	if err := config.LoadDescriptors(f.descriptors...); err != nil {
		return usageError("--descriptors: %w", err)
	}
	return nil
}

// printProblems prints each problem with its source line.
func printProblems(w io.Writer, problems config.Problems) error {
	colours := paletteFor(w)
	var out strings.Builder
	for _, p := range problems {
		label, paint := string(p.Severity)+":", colours.red
		if p.Severity == config.Warning {
			paint = colours.yellow
		}
		out.WriteString(strings.Replace(p.Detail(), label, paint(label), 1) + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
