package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// requestTimeout bounds the requests that no caller gives a deadline.
const requestTimeout = 5 * time.Second

var errLoginExpired = errors.New("the login to etcd has expired")

// connect returns the client, which is made at first use: making it logs in, and
// a replica must be able to start while etcd is down.
func (s *Store) connect(ctx context.Context) (*clientv3.Client, error) {
	if client := s.client.Load(); client != nil {
		return client, nil
	}
	select {
	case result := <-s.dialing.DoChan("", func() (any, error) { return s.dial() }):
		return result.Val.(*clientv3.Client), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Store) dial() (*clientv3.Client, error) {
	password, err := s.options.password()
	if client := s.client.Load(); err != nil || client != nil {
		return client, err
	}
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = 2 * time.Second // gRPC's two minutes would prolong each outage
	client, err := clientv3.New(clientv3.Config{
		Context: s.lifetime, Endpoints: s.endpoints, TLS: s.tls, Username: s.options.User, Password: password,
		DialTimeout: requestTimeout, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: requestTimeout,
		MaxUnaryRetries: 3, // enough to renew an expired login
		Logger:          zap.NewNop(),
		DialOptions: []grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: requestTimeout}),
			grpc.WithChainUnaryInterceptor(failFast, endLoginLoop),
		},
	})
	if err != nil {
		return nil, err
	}
	s.client.Store(client)
	if s.lifetime.Err() != nil {
		s.disconnect(client) // Close came too early to see it
	}
	return client, nil
}

func (s *Store) disconnect(client *clientv3.Client) {
	if client != nil && s.client.CompareAndSwap(client, nil) {
		_ = client.Close()
	}
}

// endLoginLoop breaks a loop in the client. It renews a login with the expired token
// attached; older servers refuse that, and the client then renews the login again.
func endLoginLoop(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, opts...)
	if method == "/etcdserverpb.Auth/Authenticate" && errors.Is(rpctypes.Error(err), rpctypes.ErrInvalidAuthToken) {
		return errLoginExpired
	}
	return err
}

// failFast makes a call fail with the reason why there is no connection, such as
// a bad certificate. The client would wait, and then report only a timeout.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(opts, grpc.WaitForReady(false))...)
}

// call runs one request, and words its error for an operator.
func call[T any](ctx context.Context, s *Store, request func(*clientv3.Client) (T, error)) (response T, err error) {
	for range 2 {
		var client *clientv3.Client
		if client, err = s.connect(ctx); err != nil {
			break
		}
		if response, err = request(client); !errors.Is(err, errLoginExpired) && !errors.Is(err, rpctypes.ErrAuthFailed) {
			break
		}
		// The request was not applied. A new client logs in with the password as it is now.
		s.disconnect(client)
	}
	switch {
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		err = fmt.Errorf("%w: this replica's etcd user needs a role with readwrite permission for the prefix %s", store.ErrDenied, s.prefix)
	case errors.Is(err, rpctypes.ErrUserEmpty):
		err = fmt.Errorf("%w; give --store-user and --store-password-file", err)
	case errors.Is(err, rpctypes.ErrNoSpace):
		err = fmt.Errorf("%w; compact etcd, and run it with --auto-compaction-retention", err)
	default:
		if failure, ok := status.FromError(err); ok && err != nil {
			err = errors.New(failure.Message())
		}
	}
	return response, err
}
