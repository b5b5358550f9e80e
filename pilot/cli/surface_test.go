package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/tests/load/command"
	"github.com/xdspilot/xdspilot/tests/surface"
)

// allCommands lists every command in the order of the help, parents first.
func allCommands() []*cobra.Command {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	var commands []*cobra.Command
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		commands = append(commands, cmd)
		groups := append(slices.Clone(cmd.Groups()), &cobra.Group{}) // the last is for those in none
		for _, group := range groups {
			for _, sub := range cmd.Commands() {
				if sub.GroupID == group.ID && sub.IsAvailableCommand() {
					visit(sub)
				}
			}
		}
	}
	visit(root)
	return commands
}

func flagsOf(cmd *cobra.Command) []*pflag.Flag {
	var flags []*pflag.Flag
	for _, set := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		set.VisitAll(func(flag *pflag.Flag) { flags = append(flags, flag) })
	}
	return flags
}

func flagNames(flag *pflag.Flag) string {
	if flag.Shorthand == "" {
		return "--" + flag.Name
	}
	return "-" + flag.Shorthand + ", --" + flag.Name
}

func TestSurfaceOfCommands(t *testing.T) {
	var lines []string
	for _, cmd := range allCommands() {
		lines = append(lines, cmd.CommandPath())
		for _, flag := range flagsOf(cmd) {
			lines = append(lines, fmt.Sprintf("%s %s %s default=%s", cmd.CommandPath(), flagNames(flag), flag.Value.Type(), flag.DefValue))
		}
	}
	for _, args := range [][]string{{"--help"}, {"generate", "--help"}} {
		var help bytes.Buffer
		if code := command.Run(t.Context(), args, &help, io.Discard); code != 0 {
			t.Fatalf("pilot-load %v: exit code %d", args, code)
		}
		for _, flag := range regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)`).FindAllStringSubmatch(help.String(), -1) {
			lines = append(lines, strings.Join(slices.Concat([]string{"pilot-load"}, args[:len(args)-1], flag[1:]), " "))
		}
	}
	surface.Record(t, "commands", lines)
}

// Envoy's own fields are Envoy's promise, so only those of an EnvoyConfig are recorded.
func TestSurfaceOfConfig(t *testing.T) {
	type schema struct {
		Const       string
		Properties  map[string]json.RawMessage
		Definitions map[string]json.RawMessage
	}
	parse := func(data []byte) (s schema) {
		if err := json.Unmarshal(data, &s); err != nil {
			t.Fatal(err)
		}
		return s
	}
	var out bytes.Buffer
	if code := Run(t.Context(), []string{"schema"}, &out, io.Discard); code != 0 {
		t.Fatalf("pilot schema: exit code %d", code)
	}
	var lines []string
	var visit func(string, schema)
	visit = func(path string, s schema) {
		lines = append(lines, strings.TrimSpace(path+" "+s.Const))
		for name, property := range s.Properties {
			if name != "<<" {
				visit(path+"."+name, parse(property))
			}
		}
	}
	visit("EnvoyConfig", parse(parse(out.Bytes()).Definitions["EnvoyConfig"]))
	surface.Record(t, "config", lines)
}

func TestSurfaceInTheReference(t *testing.T) {
	commands := slices.DeleteFunc(allCommands()[1:], func(cmd *cobra.Command) bool { return cmd.Parent().Name() == "completion" })
	text := "<!-- Generated from the commands' help by `make surface`. Do not edit. -->\n\n# Commands\n\n" +
		"Every command exits with 0 on success, 1 on failure and 2 on wrong usage. One with further codes lists them.\n\n" +
		"| Command | Purpose |\n|---|---|\n"
	for _, cmd := range commands {
		path := cmd.CommandPath()
		text += fmt.Sprintf("| [`%s`](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), markdownText(cmd.Short))
	}
	for _, cmd := range commands {
		text += referenceSection(cmd)
	}
	surface.Generated(t, "docs/commands.md", text)
}

func referenceSection(cmd *cobra.Command) string {
	usage := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		var names []string
		for _, sub := range cmd.Commands() {
			names = append(names, sub.Name())
		}
		usage = cmd.CommandPath() + " " + strings.Join(names, "|")
	}
	text := fmt.Sprintf("\n## %s\n\n```text\n%s\n```\n", cmd.CommandPath(), usage)
	for paragraph := range strings.SplitSeq(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")), "\n\n") {
		if strings.Contains(paragraph, "  ") { // laid out in columns
			text += "\n```text\n" + paragraph + "\n```\n"
		} else {
			text += "\n" + markdownText(strings.ReplaceAll(paragraph, "\n", " ")) + "\n"
		}
	}
	if cmd.Example != "" {
		text += "\n```sh\n" + regexp.MustCompile(`(?m)^  `).ReplaceAllString(cmd.Example, "") + "\n```\n"
	}
	if cmd.Name() != "serve" {
		return text + flagTable(flagsOf(cmd))
	}
	for _, group := range serveGroups {
		var flags []*pflag.Flag
		group.of(cmd.Flags()).VisitAll(func(flag *pflag.Flag) { flags = append(flags, flag) })
		text += "\n### " + group.title + "\n" + flagTable(flags)
	}
	return text
}

func flagTable(flags []*pflag.Flag) string {
	if len(flags) == 0 {
		return ""
	}
	text := "\n| Flag | Default | Meaning |\n|---|---|---|\n"
	for _, flag := range flags {
		value, meaning := pflag.UnquoteUsage(flag)
		defaultValue := ""
		if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
			defaultValue = "`" + strings.Trim(flag.DefValue, "[]") + "`"
		}
		name := strings.ReplaceAll(strings.TrimSpace(flagNames(flag)+" "+value), "|", `\|`)
		text += fmt.Sprintf("| `%s` | %s | %s |\n", name, defaultValue, markdownText(meaning))
	}
	return text
}

// markdownText makes help text read the same as Markdown, with flags set as code.
func markdownText(text string) string {
	text = strings.NewReplacer("*", `\*`, "<", `\<`, "|", `\|`, "$", `\$`, "\n", " ").Replace(text)
	return regexp.MustCompile(`(^|[ (])(--[a-z][a-z-]*)`).ReplaceAllString(text, "$1`$2`")
}
