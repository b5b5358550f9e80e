package cli

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

//go:embed starter.yaml
var starterConfig []byte

func newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init DIR",
		Short: "Write a small working config",
		Long: `Write DIR/envoy.yaml, a config that needs no backend, and print the commands that serve it and
attach an Envoy. A file that exists is never replaced.`,
		Example: "  pilot init config",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := filepath.Join(args[0], "envoy.yaml")
			if err := createFile(path, starterConfig); errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists already, and was left as it is", path)
			} else if err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), `Wrote %[1]s.

Serve it:
  pilot serve --config %[2]s

Attach an Envoy, in another terminal:
  envoy --reject-unknown-dynamic-fields --config-yaml "$(pilot bootstrap %[3]s)"

Try it, then edit the file and try again:
  curl http://127.0.0.1:10000/
`, path, shellWord(filepath.Dir(path)), shellWord(path))
			return err
		},
	}
}

func createFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

var shellSafe = regexp.MustCompile(`^[\w./-]+$`)

// shellWord returns a path as one argument of a shell command.
func shellWord(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if shellSafe.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
