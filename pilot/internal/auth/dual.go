package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// greetingTimeout bounds the wait for a first byte and a TLS handshake.
	greetingTimeout = 10 * time.Second
	// tlsHandshakeRecord starts every TLS connection, and no HTTP request.
	tlsHandshakeRecord = 0x16
)

// HTTPListener makes a listener take TLS as well as plaintext, if the guard has
// a certificate. Probes, metrics scrapers and commands on this host then need no
// CA, while credentials from other hosts are accepted over TLS alone.
func (g *Guard) HTTPListener(inner net.Listener) net.Listener {
	if g.tls == nil {
		return inner
	}
	l := &dualListener{Listener: inner, guard: g, config: g.tls.config("http/1.1"), accepted: make(chan acceptance)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.workers.Go(l.acceptAll)
	return l
}

type dualListener struct {
	net.Listener
	guard    *Guard
	config   *tls.Config
	accepted chan acceptance
	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup
}

type acceptance struct {
	conn net.Conn
	err  error
}

func (l *dualListener) Accept() (net.Conn, error) {
	select {
	case a := <-l.accepted:
		return a.conn, a.err
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *dualListener) Close() error {
	l.cancel()
	err := l.Listener.Close()
	l.workers.Wait()
	return err
}

// acceptAll reads the first byte of each connection in a goroutine of its own, so
// that a silent client delays no other.
func (l *dualListener) acceptAll() {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			// net/http waits before its next Accept after a temporary error, so this loop cannot spin.
			if !l.offer(acceptance{err: err}) || errors.Is(err, net.ErrClosed) {
				return
			}
			continue
		}
		l.workers.Go(func() {
			if conn := l.greet(raw); conn == nil || !l.offer(acceptance{conn: conn}) {
				_ = raw.Close()
			}
		})
	}
}

func (l *dualListener) offer(a acceptance) bool {
	select {
	case l.accepted <- a:
		return true
	case <-l.ctx.Done():
		return false
	}
}

// greet returns the connection, after a handshake if it speaks TLS, or nil if that fails.
func (l *dualListener) greet(raw net.Conn) net.Conn {
	ctx, cancel := context.WithTimeout(l.ctx, greetingTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()

	peeked := &peekedConn{Conn: raw, first: make([]byte, 1)}
	if _, err := io.ReadFull(raw, peeked.first); err != nil {
		return nil
	}
	if peeked.first[0] != tlsHandshakeRecord {
		return peeked
	}
	conn := tls.Server(peeked, l.config)
	if err := conn.Handshake(); err != nil {
		l.guard.handshakeFailed(raw, err)
		return nil
	}
	return conn
}

// peekedConn gives back the byte that was read to tell the protocol.
type peekedConn struct {
	net.Conn
	first []byte
}

func (c *peekedConn) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}
