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

func watchRollback(w *client.Watcher, namespace string, optional func(error) bool) *client.Informer[[]byte] {
	query := client.Query{Kind: client.Secrets(), Namespaces: []string{namespace}, Fields: "metadata.name=" + rollbackSecret, Optional: optional}
	return client.Watch(w, query, func(secret *corev1.Secret) *[]byte { return new(secret.Data[rollbackKey]) })
}

// followRollback takes changes to the one Secret that is watched.
func (r *run) followRollback(changes client.Changes[[]byte]) {
	var data []byte
	if stored := changes.Items[r.source.options.Namespace+"/"+rollbackSecret]; stored != nil {
		reader, err := gzip.NewReader(bytes.NewReader(*stored))
		if err == nil {
			data, err = io.ReadAll(reader)
		}
		if err != nil {
			r.log.Error("cannot read the rollback in Secret "+rollbackSecret, zap.Error(err))
			return
		}
	}
	if follow := r.source.FollowRollback; follow != nil {
		follow(data)
	}
}

func compress(data []byte) []byte {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(data) // a buffer takes everything
	_ = writer.Close()
	return compressed.Bytes()
}

// SaveRollback keeps data in the cluster, for every replica to follow. Nil clears it.
func (s *Source) SaveRollback(ctx context.Context, data []byte) error {
	name := types.NamespacedName{Namespace: s.options.Namespace, Name: rollbackSecret}
	var err error
	switch compressed := compress(data); {
	case data == nil:
		request := s.client.Request(http.MethodDelete, client.Secrets(), name.Namespace).Name(name.Name)
		if err = request.Timeout(client.RequestTimeout).Do(ctx).Error(); apierrors.IsNotFound(err) {
			return nil
		}
	case len(compressed) > corev1.MaxSecretSize:
		err = fmt.Errorf("the revision takes %d bytes, and a Secret holds %d", len(compressed), corev1.MaxSecretSize)
	default:
		err = s.client.Patch(ctx, client.Secrets(), types.ApplyPatchType, name, &corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Name: name.Name},
			Data:       map[string][]byte{rollbackKey: compressed},
		})
	}
	if err != nil {
		return fmt.Errorf("writing Secret %s: %w", name, err)
	}
	return nil
}
