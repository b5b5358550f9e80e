package cli

import (
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// setFromEnvironment gives each flag that is not on the command line the value of its variable, as
// PILOT_XDS_ADDR is that of --xds-addr. The values of a repeatable flag are separated by commas.
func setFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "PILOT_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		text := os.Getenv(name)
		if text == "" || flag.Changed || flag.Name == "help" {
			return
		}
		values := []string{text}
		if _, repeatable := flag.Value.(pflag.SliceValue); repeatable {
			values = strings.Split(text, ",")
		}
		for _, value := range values {
			if invalid := flags.Set(flag.Name, value); invalid != nil && err == nil {
				err = usageError("%s: %w", name, invalid)
			}
		}
	})
	return err
}
