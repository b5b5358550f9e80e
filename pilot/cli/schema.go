package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func newSchemaCommand() *cobra.Command {
	var flags readerFlags
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Print a JSON Schema of config files, for editors",
		Long: `Print a JSON Schema with which an editor completes and checks the fields of config files,
those of every extension included. Only "pilot validate" checks values and references.`,
		Example: `  pilot schema > ~/xdspilot.schema.json

  # Then start a config file with this line:
  # yaml-language-server: $schema=/home/you/xdspilot.schema.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.loadDescriptors(); err != nil {
				return err
			}
			schema, err := config.Schema()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", schema)
			return err
		},
	}
	flags.registerDescriptors(cmd.Flags())
	return cmd
}
