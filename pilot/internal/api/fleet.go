package api

import "time"

// Fleet is the replicas that share a store, as one of them knows them.
type Fleet struct {
	// ID is the same on all of them. It is empty for a replica that shares no store.
	ID       string   `json:"id,omitempty"`
	Self     string   `json:"self,omitempty"` // the name of the replica that answers
	Store    *Store   `json:"store,omitempty"`
	Replicas []Member `json:"replicas,omitempty"`
	// Formerly is the name that it had before a restart. The others know no other while the store is out of reach.
	Formerly string `json:"formerly,omitempty"`
	// Digests stand for this replica's endpoints and secrets, by type. Replicas
	// that serve the same ones have equal digests.
	Digests map[string]string `json:"digests,omitempty"`
}

// Store is the health of the shared store.
type Store struct {
	Name  string    `json:"name"`
	Error string    `json:"error,omitempty"` // why it cannot be used
	Since time.Time `json:"since,omitzero"`  // when that began
}

// Member is one replica of a fleet.
type Member struct {
	Name     string `json:"name"`
	Leader   bool   `json:"leader,omitempty"`
	Ready    bool   `json:"ready"`
	Draining bool   `json:"draining,omitempty"`
	// Gone says that it stopped reporting without a clean shutdown.
	Gone bool      `json:"gone,omitempty"`
	Seen time.Time `json:"seen,omitzero"`
	// Read is the revision that its sources have, and Serving the one that it serves.
	Read    string `json:"read,omitempty"`
	Serving string `json:"serving,omitempty"`
	Proxies int    `json:"proxies"`
	// Differs lists which of its "sources", "endpoints" and "secrets" have long
	// differed from those of the other replicas.
	Differs []string `json:"differs,omitempty"`
}

// Act is when a command was given, by whom and why.
type Act struct {
	At     time.Time `json:"at"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// Log is the record of what happened to revisions, and of who did what.
type Log struct {
	Entries []LogEntry `json:"entries"` // oldest first
}

// LogEntry is one event or command.
type LogEntry struct {
	At       time.Time `json:"at"`
	Kind     string    `json:"kind"` // such as "revision", "halt" or "rollback"
	Revision string    `json:"revision,omitempty"`
	Who      string    `json:"who,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Message  string    `json:"message"`
}
