package discovery

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
)

type memoryJournal struct{ records [][]byte }

func (j *memoryJournal) Records() [][]byte        { return j.records }
func (j *memoryJournal) Append(record []byte)     { j.records = append(j.records, record) }
func (j *memoryJournal) Replace(records [][]byte) { j.records = records }

// A rig drives a machine as a stream does, with a clock moved by hand.
type rig struct {
	client
	journal *memoryJournal
	shared  *commons
	machine *machine
	view    Snapshot
	past    []Snapshot // what Config.Recall gives
	now     time.Time

	updates []update
	events  []Event
}

func newRig(f framing) *rig {
	r := &rig{client: newClient(&corev3.Node{UserAgentName: "envoy"}, "", f, true), journal: &memoryJournal{}, now: time.Unix(1e9, 0)}
	r.restart()
	r.connect()
	return r
}

func (r *rig) restart() {
	if r.shared != nil {
		r.close()
	}
	r.shared = newCommons(Config{Journal: r.journal}.withDefaults())
}

func (r *rig) close() { r.shared.archive.writer.close() }

func (r *rig) connect() {
	past := r.past
	r.machine, r.updates = &machine{commons: r.shared, client: r.client, recall: func() []Snapshot { return past }}, nil
}

func decodeRequest(data []byte, f framing, wantNode bool, maxNames int) (request, error) {
	return (&decoder{framing: f, wantNode: wantNode, maxNames: maxNames}).decode(data)
}

func (r *rig) receive(m proto.Message) {
	req := must(decodeRequest(must(proto.Marshal(m)), r.framing, false, 1000))
	t, _ := TypeOf(req.typeURL)
	r.machine.receive(r.now, t, &req)
	r.plan(nil)
}

func (r *rig) serve(view Snapshot) {
	r.view, r.past = view, append(r.past, view)
	r.plan(&cause{[]string{"edit"}, r.now, r.now})
}

func (r *rig) wait(d time.Duration) {
	end := r.now.Add(d)
	for !r.machine.wakeAt.IsZero() && !r.machine.wakeAt.After(end) {
		r.now = r.machine.wakeAt
		r.plan(nil)
	}
	r.now = end
}

func (r *rig) plan(why *cause) {
	m := r.machine
	m.plan(r.now, r.view, why)
	for _, resp := range m.responses {
		r.updates = append(r.updates, decodeUpdate(r.framing, resp.buffers().Materialize()))
	}
	r.events = append(r.events, m.events...)
	m.responses, m.events = nil, nil
}

func (r *rig) status() Status { return r.machine.status(r.view, r.now) }
