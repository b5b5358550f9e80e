package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// A rollback is kept in a Secret because the revision in it may hold keys.
const (
	rollbackSecret = "xdspilot-rollback"
	rollbackKey    = "rollback.json.gz"
)

func rollbackQuery(namespace string) client.Query {
	return client.Query{Kind: client.Secrets(), Namespaces: []string{namespace}, Fields: "metadata.name=" + rollbackSecret}
}

func watchRollback(w *client.Watcher, namespace string, optional func(error) bool) *client.Informer[[]byte] {
	query := rollbackQuery(namespace)
	query.Optional = optional
	return client.Watch(w, query, func(secret *corev1.Secret) *[]byte { return new(secret.Data[rollbackKey]) })
}

// followRollback takes changes to the one Secret that is watched.
func (r *run) followRollback(changes client.Changes[[]byte]) {
	var data []byte
	if stored := changes.Items[r.source.options.Namespace+"/"+rollbackSecret]; stored != nil {
		var err error
		if data, err = decompress(*stored); err != nil {
			r.log.Error("cannot read the rollback in Secret "+rollbackSecret, zap.Error(err))
			return
		}
	}
	if follow := r.source.FollowRollback; follow != nil {
		follow(data)
	}
}

func decompress(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

func compress(data []byte) []byte {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(data) // a buffer takes everything
	_ = writer.Close()
	return compressed.Bytes()
}

// SwapRollback keeps data in the cluster, for every replica to follow. Nil clears it. Without force
// it does nothing unless the cluster still has previous, so a late write cannot erase a newer rollback.
func (s *Source) SwapRollback(ctx context.Context, data, previous []byte, force bool) error {
	name := types.NamespacedName{Namespace: s.options.Namespace, Name: rollbackSecret}
	var version string // empty for any
	var err error
	if !force { // a listing, since the roles of older installations lack the right to get a Secret
		err = client.List(ctx, s.client, rollbackQuery(name.Namespace), func(secret *corev1.Secret) {
			if stored, err := decompress(secret.Data[rollbackKey]); err == nil && bytes.Equal(stored, previous) {
				version = secret.ResourceVersion
			}
		})
	}
	if force || version != "" {
		err = s.writeRollback(ctx, name, data, version)
	}
	if err != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("writing Secret %s: %w", name, err)
	}
	return nil
}

func (s *Source) writeRollback(ctx context.Context, name types.NamespacedName, data []byte, version string) (err error) {
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: name.Name, ResourceVersion: version},
		Data:       map[string][]byte{rollbackKey: compress(data)},
	}
	switch size := len(secret.Data[rollbackKey]); {
	case data == nil:
		options := &metav1.DeleteOptions{}
		if version != "" {
			options.Preconditions = &metav1.Preconditions{ResourceVersion: &version}
		}
		err = s.client.Request(http.MethodDelete, client.Secrets(), name.Namespace).Name(name.Name).Body(options).Timeout(client.RequestTimeout).Do(ctx).Error()
	case size > corev1.MaxSecretSize:
		return fmt.Errorf("the revision takes %d bytes, and a Secret holds %d", size, corev1.MaxSecretSize)
	case version == "":
		return s.client.Patch(ctx, client.Secrets(), types.ApplyPatchType, name, secret)
	default: // unlike an apply, this does not make the Secret again if it has just been deleted
		err = s.client.Patch(ctx, client.Secrets(), types.MergePatchType, name, secret)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
