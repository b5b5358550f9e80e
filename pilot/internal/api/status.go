package api

import "time"

// Status is one replica at a glance. Its size does not grow with the number of proxies.
type Status struct {
	Version   string    `json:"version"`
	Started   time.Time `json:"started"`
	Ready     bool      `json:"ready"`
	NotReady  string    `json:"notReady,omitempty"` // why not
	Proxies   Counts    `json:"proxies"`
	Views     int       `json:"views"`
	Rollout   Rollout   `json:"rollout"`
	Sources   []Source  `json:"sources,omitempty"`
	Documents int       `json:"documents"`
	// Resources counts by type what is served to anyone.
	Resources map[string]int `json:"resources,omitempty"`
	Held      []Document     `json:"held,omitempty"`
	Refusals  []RefusalGroup `json:"refusals,omitempty"`
	Lacks     []LackGroup    `json:"lacks,omitempty"`
	// Problems are the warnings on accepted documents, and errors for views that
	// cannot be served and for what is Incomplete in Progress.
	Problems []Problem `json:"problems,omitempty"`
	// Shares says how many proxies of each view are on each revision.
	Shares []Share `json:"shares,omitempty"`
	// Agents are the releases that the proxies run.
	Agents       []Agent      `json:"agents,omitempty"`
	Certificates Certificates `json:"certificates,omitzero"`
	Fleet        Fleet        `json:"fleet,omitzero"`
}

// Share counts the streams of one view that are served one revision.
type Share struct {
	// View is empty for the sum of the smaller views, if there are many.
	View     string `json:"view"`
	Revision string `json:"revision"`
	Proxies  int    `json:"proxies"`
	Synced   int    `json:"synced"`
}

// Certificates sums up the certificate chains and CA bundles in service. Those
// in files on the proxies' machines are not known.
type Certificates struct {
	Total    int `json:"total"`
	Expiring int `json:"expiring"`
	Expired  int `json:"expired"`
	// Next lists the first few to expire.
	Next []Certificate `json:"next,omitempty"`
}

// Certificate is a chain or a CA bundle, and the resource that has it.
type Certificate struct {
	Ref
	Subject  string    `json:"subject"`
	CA       bool      `json:"ca,omitempty"`
	NotAfter time.Time `json:"notAfter"`
	// Expiring says that it is in the last fifth of its life, and has at most 14 days left.
	Expiring bool `json:"expiring,omitempty"`
	Expired  bool `json:"expired,omitempty"`
}

// CertificateList is one page of the certificates that pass a filter, the first to expire first.
type CertificateList struct {
	Matched      int           `json:"matched"`
	Certificates []Certificate `json:"certificates"`
}

// Agent is one release of a proxy's software.
type Agent struct {
	Name  string `json:"name"`  // "envoy 1.40.0"
	Count int    `json:"count"` // of streams
	// Older marks an Envoy from before the server's API, which may lack some of its fields.
	Older bool `json:"older,omitempty"`
}

// Counts is a number of streams in each State.
type Counts struct {
	Total    int `json:"total"`
	Synced   int `json:"synced"`
	Pending  int `json:"pending"`
	Stuck    int `json:"stuck"`
	Refusing int `json:"refusing"`
	Lacking  int `json:"lacking"`
}

// Add counts one stream.
func (c *Counts) Add(s State) {
	c.Total++
	switch s {
	case Synced:
		c.Synced++
	case Pending:
		c.Pending++
	case Stuck:
		c.Stuck++
	case Refusing:
		c.Refusing++
	case Lacking:
		c.Lacking++
	}
}

// Merge adds another replica's counts.
func (c *Counts) Merge(other Counts) {
	c.Total += other.Total
	c.Synced += other.Synced
	c.Pending += other.Pending
	c.Stuck += other.Stuck
	c.Refusing += other.Refusing
	c.Lacking += other.Lacking
}

// Source is a place that config comes from.
type Source struct {
	Name    string `json:"name"`
	Kind    string `json:"kind"` // "files" or "kubernetes"
	Synced  bool   `json:"synced"`
	Stale   bool   `json:"stale,omitempty"` // out of reach: its last state is served
	Message string `json:"message,omitempty"`
	// Unused says that no config depends on it, as with a remote cluster that has none of the Services in use.
	Unused bool `json:"unused,omitempty"`
}

// Document is a config file or an EnvoyConfig object.
type Document struct {
	Name          string    `json:"name"`
	Kind          string    `json:"kind"` // of its Source
	Resources     int       `json:"resources"`
	Held          bool      `json:"held,omitempty"`
	HeldSince     time.Time `json:"heldSince,omitzero"`
	NeedsApproval bool      `json:"needsApproval,omitempty"`
	Problems      []Problem `json:"problems,omitempty"`
}

// Problem is something wrong in a document.
type Problem struct {
	Severity   string `json:"severity"` // "error" or "warning"
	File       string `json:"file,omitempty"`
	Line       int    `json:"line,omitempty"`
	Column     int    `json:"column,omitempty"`
	Path       string `json:"path,omitempty"` // to the field, within the resource
	Message    string `json:"message"`
	Suggestion string `json:"suggestion,omitempty"`
}

// Reloaded answers a request to read the sources now.
type Reloaded struct {
	// At is a time on the replica's clock by which all that it read was in
	// service. It is the "since" of a request for Progress.
	At time.Time `json:"at"`
}

// Progress is how far proxies have got with the changes made up to some time.
// Later changes do not count, or constant endpoint churn would keep them pending for ever.
type Progress struct {
	Ready    bool           `json:"ready"`
	NotReady string         `json:"notReady,omitempty"`
	Proxies  Counts         `json:"proxies"`
	Rollout  Rollout        `json:"rollout"`
	Sources  []Source       `json:"sources,omitempty"`
	Held     []Document     `json:"held,omitempty"`
	Refusals []RefusalGroup `json:"refusals,omitempty"`
	Lacks    []LackGroup    `json:"lacks,omitempty"`
	// Problems are the errors of views that cannot be served.
	Problems []Problem `json:"problems,omitempty"`
	// Incomplete is what accepted documents ask for and proxies go without, such as a patch that
	// does not apply or a service that has vanished.
	Incomplete []Problem `json:"incomplete,omitempty"`
	// Unmatched lists the paths of the request's "only" that have no document.
	Unmatched []string `json:"unmatched,omitempty"`
	// Skipped says, of each file among those paths that gives no resource, what is wrong with it.
	Skipped []string `json:"skipped,omitempty"`
	// Behind is a few of the proxies that are pending or stuck.
	Behind []Proxy `json:"behind,omitempty"`
	// Live is a digest of the endpoints and secrets in the accepted documents,
	// which the revision does not cover. It is set if the request asks for it.
	Live string `json:"live,omitempty"`
}

// ApproveRequest names the documents to approve; none means all that wait.
type ApproveRequest struct {
	Documents []string `json:"documents,omitempty"`
	// Edits, from an Approval, makes the request fail if other edits wait by now.
	Edits string `json:"edits,omitempty"`
}

// Approval is what approving all documents that wait would change.
type Approval struct {
	Diff
	Documents []string `json:"documents"`
	Edits     string   `json:"edits"` // a digest
}

// Approved lists the documents whose removals were let through.
type Approved struct {
	Documents []string `json:"documents"`
}
