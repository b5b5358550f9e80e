package gate

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A reading is a document's Data and LastGood, parsed and checked.
type reading struct{ content, lastGood *content }

// remembering returns a reader like r, which may be nil, that reads only what an edit has changed.
func remembering(r *check.Reader) *check.Reader {
	copied := *cmp.Or(r, &check.Reader{})
	copied.Memory = cmp.Or(copied.Memory, new(config.Memory))
	return &copied
}

func readDocument(reader *check.Reader, kind string, d source.Document) (r reading) {
	switch id := (docID{kind, d.Name}); {
	case d.Err != nil:
		r.content = &content{problems: config.Problems{documentProblem(config.Error, d.Name, d.Err.Error(), "")}}
	case d.Data == nil && d.Messages != nil:
		r.content = readMessages(id, d)
	default:
		read := reader.Read
		if d.Object {
			read = reader.ReadObject
		}
		r.content = readText(read, id, d.Namespace, d.Data)
		if len(d.LastGood) > 0 && !bytes.Equal(d.LastGood, d.Data) {
			c := readText(read, id, d.Namespace, d.LastGood)
			if c.vouch(); !c.problems.HasErrors() {
				r.lastGood = c
			}
		}
	}
	return r
}

func readText(read func(string, []byte) (*config.File, config.Problems), id docID, namespace string, data []byte) *content {
	c := &content{digest: source.Digest(data)}
	if len(data) == 0 {
		return c
	}
	file, problems := read(id.name, data)
	c.problems, c.isConfig, c.bootstrap, c.whole = problems, len(file.Groups) > 0, file.Bootstrap, file.Complete
	if problems.HasErrors() {
		c.unread = data
	}
	for _, group := range file.Groups {
		at := writtenFor(group.Match, group.Priority)
		for _, at.Resource = range group.Resources {
			c.entries = append(c.entries, newEntry(id, at))
		}
		for _, p := range group.Patches {
			p.Origin.Namespace = namespace
		}
		at.Rank.Tier = revision.Patching
		for _, at.Resource = range revision.PackPatches(group) {
			c.entries = append(c.entries, newEntry(id, at))
		}
	}
	for _, k := range file.Static {
		c.entries = append(c.entries, staticEntry(id, k))
	}
	return c
}

func readMessages(id docID, d source.Document) *content {
	c := &content{isConfig: true}
	at := writtenFor(d.Match, d.Priority)
	summary := fmt.Appendln(nil, at.Selector.ID, d.Priority)
	for _, m := range d.Messages {
		var problems config.Problems
		at.Resource, problems = check.Built(m.Resource, &config.Origin{Position: config.Position{File: id.name}, Field: m.Field})
		c.problems = append(c.problems, problems...)
		if summary = fmt.Appendln(summary, m.Field, problems); at.Resource != nil {
			summary = fmt.Appendln(summary, at.Key(), at.Version())
			c.entries = append(c.entries, newEntry(id, at))
		}
	}
	c.digest = source.Digest(summary)
	return c
}

// vouch marks c as content that has been accepted before.
func (c *content) vouch() {
	if c.vouched = true; c.whole {
		c.problems, c.unread = asWarnings(c.problems...), nil
	}
}

func asWarnings(problems ...config.Problem) config.Problems {
	for i := range problems {
		problems[i].Severity = config.Warning
	}
	return problems
}

func writtenFor(match config.Match, priority int) revision.Placement {
	return revision.Placement{Selector: revision.NewSelector(match), Rank: revision.Rank{Tier: revision.Written, Priority: priority}}
}
