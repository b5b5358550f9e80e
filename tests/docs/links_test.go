// Package docs_test checks that the links to and within the manual lead somewhere.
package docs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// published is how files outside the manual, such as the alert rules, link to it.
const published = "https://github.com/xdspilot/xdspilot/blob/main/"

var (
	codeBlock     = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan      = regexp.MustCompile("`[^`\n]*`")
	markdownLink  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	publishedLink = regexp.MustCompile(regexp.QuoteMeta(published) + `([\w./#-]*\w)`)
	heading       = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	punctuation   = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryLinkResolves(t *testing.T) {
	checkout, checked := os.DirFS(tools.Root()), 0
	for _, name := range filesWithLinks(t, checkout) {
		for _, target := range linksIn(name, read(t, checkout, name)) {
			checked++
			if err := resolve(checkout, target); err != nil {
				t.Errorf("%s links to %s: %v", name, target, err)
			}
		}
	}
	if checked == 0 {
		t.Error("no link was found")
	}
}

func TestEveryAlertLinksToItsOwnSection(t *testing.T) {
	rules := strings.Split(read(t, os.DirFS(tools.Root()), "deploy/monitoring/alerts.yaml"), "- alert: ")[1:]
	if len(rules) == 0 {
		t.Fatal("no alert was found")
	}
	for _, rule := range rules {
		name, _, _ := strings.Cut(rule, "\n")
		if want := "runbook_url: " + published + "docs/incident.md#" + strings.ToLower(name) + "\n"; !strings.Contains(rule, want) {
			t.Errorf("%s lacks %s", name, want)
		}
	}
}

func TestBrokenLinksAreNoticed(t *testing.T) {
	const page = "# A\n[1](b.md#whats---new) [2](b.md#twice-1) [3](#a) [4](../docs) [5](https://example.com/x.md) `[6](code.md)`\n" +
		"[7](c.md) [8](b.md#comment) [9](#twice) " + published + "docs/b.md#gone."
	checkout := fstest.MapFS{
		"docs/a.md": {Data: []byte(page)},
		"docs/b.md": {Data: []byte("# What's `--new`?\n## Twice\n## Twice\n```sh\n# comment\n```\n")},
	}
	broken := slices.DeleteFunc(linksIn("docs/a.md", page), func(target string) bool { return resolve(checkout, target) == nil })
	if want := []string{"docs/b.md#gone", "docs/c.md", "docs/b.md#comment", "docs/a.md#twice"}; !slices.Equal(broken, want) {
		t.Errorf("got %q, want %q", broken, want)
	}
}

func read(t *testing.T, checkout fs.FS, name string) string {
	t.Helper()
	data, err := fs.ReadFile(checkout, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func filesWithLinks(t *testing.T, checkout fs.FS) []string {
	t.Helper()
	names := []string{"README.md", "CONTRIBUTING.md"}
	for _, dir := range []string{"deploy", "docs", "examples"} {
		err := fs.WalkDir(checkout, dir, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				names = append(names, name)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return names
}

// linksIn returns a file's links into the checkout, as paths from its top with any anchor.
func linksIn(name, text string) (targets []string) {
	for _, match := range publishedLink.FindAllStringSubmatch(text, -1) {
		targets = append(targets, match[1])
	}
	if path.Ext(name) != ".md" {
		return targets
	}
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
	for _, match := range markdownLink.FindAllStringSubmatch(prose, -1) {
		switch target := match[1]; {
		case strings.HasPrefix(target, "#"):
			targets = append(targets, name+target)
		case !strings.Contains(target, "://"):
			targets = append(targets, path.Join(path.Dir(name), target))
		}
	}
	return targets
}

func resolve(checkout fs.FS, target string) error {
	name, anchor, hasAnchor := strings.Cut(target, "#")
	if !hasAnchor {
		_, err := fs.Stat(checkout, name)
		return err
	}
	page, err := fs.ReadFile(checkout, name)
	if err == nil && !slices.Contains(anchorsOf(string(page)), anchor) {
		return errors.New("the page has no such heading")
	}
	return err
}

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(page string) (anchors []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}
