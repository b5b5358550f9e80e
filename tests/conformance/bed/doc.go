// Package bed runs a whole Kubernetes cluster for a test: the real API server,
// controller manager, kube-proxy and CoreDNS, with a simulated node.
//
// It lives in network, mount and process namespaces of its own. So no packet
// leaves it, and however a test ends, no process, mount or device is left.
// That needs Linux and root. A package that uses it calls [Main] from its
// TestMain, and has one cluster at a time.
package bed
