package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
)

// Listen listens on host:port, or on a Unix socket given as unix:PATH. Only the
// server's user and group may connect to such a socket.
func Listen(addr string) (net.Listener, error) {
	path, isUnix := socketPath(addr)
	if !isUnix {
		return net.Listen("tcp", addr)
	}
	listener, err := net.Listen("unix", path)
	if errors.Is(err, syscall.EADDRINUSE) && isDeadSocket(path) {
		_ = os.Remove(path) // if it stays, the next error says so
		listener, err = net.Listen("unix", path)
	}
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func socketPath(addr string) (string, bool) {
	path, isUnix := strings.CutPrefix(addr, "unix:")
	return strings.TrimPrefix(path, "//"), isUnix
}

// isDeadSocket reports whether path is a socket that a killed server left.
func isDeadSocket(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode()&fs.ModeSocket == 0 {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// isLocalAddr reports whether only this host could reach a listener on addr.
func isLocalAddr(addr string) (bool, error) {
	if path, isUnix := socketPath(addr); isUnix {
		// An abstract socket has no permissions to keep other users out.
		if path == "" || strings.HasPrefix(path, "@") {
			return false, fmt.Errorf("%q needs the path of a file, as in unix:/run/xdspilot/xds.sock", addr)
		}
		return true, nil
	}
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return false, fmt.Errorf("want host:port or unix:PATH: %w", err)
	}
	return isLocal(resolved), nil
}

func isLocal(addr net.Addr) bool {
	switch addr := addr.(type) {
	case *net.TCPAddr:
		return addr.IP.IsLoopback()
	case *net.UnixAddr:
		return true
	}
	return false
}
