//go:build linux

package node

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// shownLogBytes is how much of a container's log a failed test shows.
const shownLogBytes = 16 << 10

func (n *Node) logFile(namespace, pod, container string) string {
	return filepath.Join(n.config.LogDir, namespace+"_"+pod+"_"+container+".log")
}

// LogTail returns the end of a container's log.
func (n *Node) LogTail(namespace, pod, container string) string {
	log, err := os.ReadFile(n.logFile(namespace, pod, container))
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-shownLogBytes):])
}

// openLog returns a pipe whose lines go to the container's log, each after its time.
func (in *instance) openLog() (*os.File, error) {
	node := in.pod.node
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	node.tasks.Go(func() {
		defer reader.Close()
		log, err := os.OpenFile(node.logFile(in.pod.Namespace, in.pod.Name, in.Name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			node.t.Error(err)
			return
		}
		defer log.Close()
		for lines := bufio.NewReader(reader); err == nil; {
			var line string
			if line, err = lines.ReadString('\n'); line != "" {
				fmt.Fprintln(log, time.Now().UTC().Format(time.RFC3339Nano), strings.TrimSuffix(line, "\n"))
			}
		}
	})
	// Only the pipe's owner can open it again, as /dev/stdout.
	return writer, writer.Chown(int(in.user.Uid), int(in.user.Gid))
}

// serveLogs answers the API server's requests for logs, and returns its port.
// Of their options, it heeds sinceTime.
func (n *Node) serveLogs() int {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		log, err := os.ReadFile(n.logFile(r.PathValue("namespace"), r.PathValue("pod"), r.PathValue("container")))
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		since, _ := time.Parse(time.RFC3339, r.FormValue("sinceTime")) // the zero time, if there is none
		for line := range strings.Lines(string(log)) {
			stamp, text, _ := strings.Cut(line, " ")
			if written, err := time.Parse(time.RFC3339Nano, stamp); err == nil && !written.Before(since) {
				_, _ = io.WriteString(w, text)
			}
		}
	})
	listener, err := net.Listen("tcp", IP+":0")
	must(n.t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux}}
	server.StartTLS()
	n.t.Cleanup(server.Close)
	return listener.Addr().(*net.TCPAddr).Port
}
