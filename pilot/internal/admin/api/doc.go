// Package api is the JSON that the admin HTTP routes speak. The server, the
// commands and the web page share it.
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
//	GET /api/v1/history                                   History
//	GET /api/v1/diff?from=&to=                            Diff
//	GET /api/v1/rollout                                   Rollout
//	GET /api/v1/progress?since=                           Progress
//
// A proxy is named by its node id, or by "#" and a stream number. A revision
// is named in full or by a unique prefix.
//
// Routes that act:
//
//	POST   /api/v1/reload                                 Reloaded
//	POST   /api/v1/preview    PreviewRequest              Diff
//	POST   /api/v1/approve    ApproveRequest              Approved
//	POST   /api/v1/rollback   RollbackRequest             Rollout
//	DELETE /api/v1/rollback                               Rollout
//	POST   /api/v1/rollout/{pause,resume,abort}           Rollout
//
// Any other status than 200 comes with an Error.
package api

// Prefix starts the path of every route.
const Prefix = "/api/v1"

// Error says why a request failed.
type Error struct {
	Error string `json:"error"`
}
