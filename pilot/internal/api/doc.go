// Package api is the JSON that the admin HTTP routes speak. The server, the
// commands and the web page share it, and it imports none of them.
//
// Text that comes from a proxy (node ids, refusals) is cut to a length and
// holds no control characters, but is otherwise as the proxy sent it. No
// value that Envoy marks as sensitive is ever included.
//
// Routes that read:
//
//	GET /api/v1/status                                    Status
//	GET /api/v1/proxies?q=&state=&cluster=&offset=&limit= ProxyList, problems first
//	GET /api/v1/proxy?id=                                 ProxyStreams
//	GET /api/v1/roster?connected                          Roster
//	GET /api/v1/graph?id=&q=                              Graph
//	GET /api/v1/convergence                               Convergence
//	GET /api/v1/resources?type=&name=&proxy=              ResourceList
//	GET /api/v1/route?proxy=&url=&method=&header=         Trace, for a proxy of any replica
//	GET /api/v1/history                                   History
//	GET /api/v1/diff?from=&to=                            Diff
//	GET /api/v1/rollout                                   Rollout
//	GET /api/v1/rollback?revision=                        Diff, of what it would do
//	GET /api/v1/progress?since=&live&only=                Progress
//	GET /api/v1/fleet                                     Fleet
//	GET /api/v1/log                                       Log
//	GET /api/v1/certificates?q=&offset=&limit=            CertificateList
//	GET /api/v1/gateways?q=&offset=&limit=                GatewayList
//	GET /api/v1/approve                                   Approval, of what it would do
//	GET /api/v1/caller                                    Caller
//
// A proxy is named by its node id, or by "#" and a stream number. A revision
// is named in full or by a unique prefix.
//
// Routes that act, and need only the right to read:
//
//	POST /api/v1/reload                                   Reloaded
//	POST /api/v1/preview      PreviewRequest              Diff
//	POST /api/v1/settle?revision=                         Rollout
//
// Routes that need the right to change. Each also takes ?reason= and ?user=,
// for the log. Given ?latest=, ?serving=, ?phase= or ?wave=, it gives 409 and does
// nothing unless the Rollout still has those values:
//
//	POST   /api/v1/approve    ApproveRequest              Approved
//	POST   /api/v1/rollback   RollbackRequest             Rollout
//	DELETE /api/v1/rollback?force=true                    Rollout
//	POST   /api/v1/rollout/{pause,resume,abort,promote}   Rollout
//	POST   /api/v1/freeze, DELETE to end it               Rollout
//	POST   /api/v1/drains     DrainRequest                Rollout
//	DELETE /api/v1/drains?address=&zone=&cluster=         Rollout
//	POST   /api/v1/marks?revision=, DELETE to undo it     Rollout
//
// A replica answers for its own proxies and sources. To ask another replica of
// its fleet, put /replicas/NAME after /api/v1. That works for status, proxies,
// proxy, roster, graph, convergence, resources, route, history, diff, progress,
// reload and GET rollback.
// It gives 502 if that replica does not answer, and 410 if it has left.
//
// Any other status than 200 comes with an Error.
package api

// Prefix starts the path of every route.
const Prefix = "/api/v1"

// MaxReason is the length in bytes of the longest reason for a command.
const MaxReason = 256

// Error says why a request failed.
type Error struct {
	Error string `json:"error"`
}
