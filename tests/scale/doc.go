// Package scale runs more simulated proxies than one process may have connections, on three
// replicas that share an etcd, and prints what each step costs. It needs Linux.
//
// By default the fleet is tiny. "make scale" runs it at full size.
package scale
