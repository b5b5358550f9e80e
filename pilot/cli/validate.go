package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/files"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
)

// validation is the JSON output of "pilot validate".
type validation struct {
	Valid bool `json:"valid"`
	// Revision and Resources, a count by type, are set if the config is valid.
	Revision  string          `json:"revision,omitempty"`
	Resources map[string]int  `json:"resources,omitempty"`
	Files     int             `json:"files"`
	Errors    int             `json:"errors"`
	Warnings  int             `json:"warnings"`
	Problems  config.Problems `json:"problems"`
}

func newValidateCommand() *cobra.Command {
	var (
		reading       readerFlags
		offline       offlineFlags
		opts          gate.Options
		authenticated bool
		useKube       bool
		kubeOpts      kube.Options
		envoyPaths    []string
	)
	cmd := &cobra.Command{
		Use:   "validate PATH...",
		Short: "Check config files as the server would, without one",
		Long: `Run the server's checks on files and directories, taken together as one config, and print every
problem with its place. A valid config's revision is the one that a server would give it.

Gateway API manifests are translated as by serve --gateway, and each condition that would be false
is an error. Gateways, Services, Secrets and ConfigMaps that are not in the files are assumed to exist.

With --envoy, a config that passes is also given to that Envoy, view by view, in its validation mode.

Exit codes: 0 valid, with or without warnings; 1 invalid, or nothing to serve; 2 wrong usage.`,
		Example: `  pilot validate envoy.yaml
  pilot validate config/ --envoy envoy
  pilot validate config/ --external-cluster jaeger -o json
  pilot validate edge.yaml --kube --namespace xdspilot`,
		Args: cobra.MinimumNArgs(1),
	}
	format := addOutputFlag(cmd)
	flags := cmd.Flags()
	offline.register(flags)
	flags.BoolVar(&authenticated, "authenticated", false, "check as a server with client authentication does: each secret must be able to reach an identity")
	flags.StringSliceVar(&opts.Secrets.To, "secrets-to", nil, "`IDENTITY` that may have every secret; implies --authenticated (repeatable)")
	flags.StringArrayVar(&envoyPaths, "envoy", nil, "`PATH` of an Envoy binary that must accept the config too (repeatable, for a fleet of several releases)")
	addKubeFlags(flags, &useKube, &kubeOpts, "check against the Services, EnvoyConfigs and TLS Secrets of a Kubernetes cluster")
	reading.register(flags)

	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if err := checkKubeFlags(flags, useKube, kubeOpts); err != nil {
			return err
		}
		reader, err := reading.reader()
		if err != nil {
			return err
		}
		reader.Kubectl, reader.Memory = useKube, new(config.Memory) // some files are read again below
		opts.Reader = &reader
		opts.Secrets.Open = !authenticated && len(opts.Secrets.To) == 0
		envoys, err := findEnvoys(cmd.Context(), envoyPaths)
		if err != nil {
			return err
		}

		scanned, unread := scanDocuments(paths, reader)
		in, err := offline.input(opts, scanned)
		if err != nil {
			return err
		}
		unread = append(unread, in.Problems...)
		var result gate.Result
		if !useKube {
			result = gate.Check(in.opts, in.withSecrets)
		} else if result, err = checkInCluster(cmd.Context(), kubeOpts, in.opts, in.withSecrets); err != nil {
			return err
		}
		result = offline.noteUnchecked(result)
		if result.Config != nil && !unread.HasErrors() {
			if !in.Found && !anyConfig(in.opts, in.Documents) {
				unread = append(unread, nothingToServe(paths))
			} else if len(envoys) > 0 {
				said, err := askEnvoys(cmd.Context(), envoys, in.opts, in.Documents, result.Config)
				if err != nil {
					return fmt.Errorf("--envoy: %w", err)
				}
				result.Problems = append(result.Problems, said...)
			}
		}
		v := newValidation(len(scanned), unread, result)
		if *format == outputJSON {
			err = printJSON(cmd.OutOrStdout(), v)
		} else {
			err = v.print(cmd.OutOrStdout())
		}
		if err == nil && !v.Valid {
			return &exitError{code: exitFailure}
		}
		return err
	}
	return cmd
}

// scanDocuments returns the files at paths, and a problem for each path that gives nothing to read.
func scanDocuments(paths []string, reader check.Reader) (docs []source.Document, unread config.Problems) {
	for _, batch := range files.Scan(paths, files.Options{MaxFileSize: int64(reader.Limits.FileBytes)}) {
		if docs = append(docs, batch.Changed...); batch.Err != nil {
			message := strings.TrimPrefix(batch.Err.Error(), batch.Part+": ")
			unread = append(unread, config.Problem{Severity: config.Error, Position: config.Position{File: batch.Part}, Message: message})
		}
	}
	slices.SortFunc(docs, func(a, b source.Document) int { return strings.Compare(a.Name, b.Name) })
	for _, doc := range docs {
		if doc.Err == nil && len(doc.Data) == 0 { // a server holds it only if it held something
			unread = append(unread, config.Problem{Severity: config.Warning, Position: config.Position{File: doc.Name}, Message: "the file is empty"})
		}
	}
	return docs, unread
}

// anyConfig reports whether a document holds Envoy config, even if only an empty list of resources.
func anyConfig(opts gate.Options, docs []source.Document) bool {
	return slices.ContainsFunc(docs, func(doc source.Document) bool {
		file, _ := opts.Reader.Read(doc.Name, doc.Data)
		return len(file.Groups) > 0
	})
}

func nothingToServe(paths []string) config.Problem {
	return config.Problem{
		Severity:   config.Error,
		Position:   config.Position{File: strings.Join(paths, ", ")},
		Message:    "there is nothing to serve: no file holds Envoy config",
		Suggestion: "to serve no resources on purpose, write resources: []",
	}
}

func newValidation(fileCount int, unread config.Problems, result gate.Result) validation {
	v := validation{Files: fileCount, Problems: append(config.Problems{}, unread...)}
	v.Problems = append(v.Problems, result.Problems...)
	v.Problems.Sort()

	if v.Valid = result.Config != nil && !v.Problems.HasErrors(); v.Valid {
		v.Revision, v.Resources = result.Config.Revision(), map[string]int{}
		for entry := range result.Config.All() {
			if config.OriginOf(entry.Resource) != nil {
				v.Resources[entry.Resource.Key().Type.String()]++
			}
		}
	}
	for _, p := range v.Problems {
		if p.Severity == config.Error {
			v.Errors++
		} else {
			v.Warnings++
		}
	}
	return v
}

func (v validation) print(w io.Writer) error {
	if err := printProblems(w, v.Problems); err != nil {
		return err
	}
	counts := []string{quantity(v.Errors, "error")}
	verdict, revision := paletteFor(w).red("invalid"), ""
	if v.Valid {
		verdict, revision, counts = paletteFor(w).green("valid"), "; revision "+v.Revision, nil
		for _, t := range discovery.Types() {
			if n := v.Resources[t.String()]; n > 0 {
				counts = append(counts, quantity(n, t.String()))
			}
		}
		if len(counts) == 0 {
			counts = []string{"no resources"}
		}
	}
	if v.Warnings > 0 {
		counts = append(counts, quantity(v.Warnings, "warning"))
	}
	_, err := fmt.Fprintf(w, "%s: %s in %s%s\n", verdict, strings.Join(counts, ", "), quantity(v.Files, "file"), revision)
	return err
}

// quantity returns "1 file" or "2 files".
func quantity(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
