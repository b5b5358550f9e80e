//go:build linux

package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// volumes keeps the directories of a Pod's volumes.
type volumes struct {
	pod     *pod
	written map[string]files // by volume
	tokens  map[*corev1.ServiceAccountTokenProjection]token
}

// files is the content of a volume, by path.
type files map[string]file

type file struct {
	content string
	mode    int32
}

type token struct {
	text    string
	renewAt time.Time
}

func newVolumes(p *pod) *volumes {
	return &volumes{pod: p, written: map[string]files{}, tokens: map[*corev1.ServiceAccountTokenProjection]token{}}
}

// locate returns a volume's directory. That of a claim outlives the Pod.
func (v *volumes) locate(name string) (dir string, readOnly bool) {
	all := v.pod.Spec.Volumes
	volume := all[slices.IndexFunc(all, func(volume corev1.Volume) bool { return volume.Name == name })]
	if claim := volume.PersistentVolumeClaim; claim != nil {
		return filepath.Join(v.pod.node.dir, "claims", v.pod.Namespace, claim.ClaimName), claim.ReadOnly
	}
	return filepath.Join(v.pod.dir, "volumes", name), volume.EmptyDir == nil
}

// refresh brings each volume up to date. It fails while a source is missing.
func (v *volumes) refresh() (err error) {
	for _, volume := range v.pod.Spec.Volumes {
		err = errors.Join(err, v.refreshOne(volume))
	}
	return err
}

func (v *volumes) refreshOne(volume corev1.Volume) error {
	dir, _ := v.locate(volume.Name)
	old, made := v.written[volume.Name]
	if !made {
		mode := os.FileMode(0o775)
		if volume.EmptyDir != nil {
			mode = 0o777
		}
		if err := cmp.Or(os.MkdirAll(dir, mode), os.Chown(dir, 0, v.group())); err != nil {
			return err
		}
		v.written[volume.Name] = nil
	}
	if volume.EmptyDir != nil || volume.PersistentVolumeClaim != nil {
		return nil
	}
	projection := asProjection(volume.VolumeSource)
	if projection == nil {
		return notSimulated("the kind of the volume " + volume.Name)
	}
	content := files{}
	for _, source := range projection.Sources {
		if err := v.project(content, source, *projection.DefaultMode); err != nil {
			return err
		}
	}
	if maps.Equal(content, old) {
		return nil
	}
	if err := v.swap(dir, content); err != nil {
		return err
	}
	v.written[volume.Name] = content
	return nil
}

func (v *volumes) group() int { return int(ptr.Deref(v.pod.Spec.SecurityContext.FSGroup, 0)) }

func asProjection(volume corev1.VolumeSource) *corev1.ProjectedVolumeSource {
	of := func(mode *int32, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, Sources: []corev1.VolumeProjection{source}}
	}
	switch secret, configMap, downward := volume.Secret, volume.ConfigMap, volume.DownwardAPI; {
	case secret != nil:
		return of(secret.DefaultMode, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: secret.SecretName}, Items: secret.Items, Optional: secret.Optional,
		}})
	case configMap != nil:
		return of(configMap.DefaultMode, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: configMap.LocalObjectReference, Items: configMap.Items, Optional: configMap.Optional,
		}})
	case downward != nil:
		return of(downward.DefaultMode, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: downward.Items}})
	}
	return volume.Projected
}

// project adds the files of one source.
func (v *volumes) project(into files, source corev1.VolumeProjection, mode int32) error {
	addKeys := func(store cache.Store, kind, name string, items []corev1.KeyToPath, optional *bool) error {
		data, err := v.pod.data(store, kind, name, optional)
		if len(items) == 0 {
			for key, content := range data {
				into[key] = file{content, mode}
			}
		}
		for _, item := range items {
			if content, ok := data[item.Key]; ok {
				into[item.Path] = file{content, ptr.Deref(item.Mode, mode)}
			} else if !ptr.Deref(optional, false) {
				return cmp.Or(err, fmt.Errorf("the %s %s has no key %s", kind, name, item.Key))
			}
		}
		return err
	}
	switch secret, configMap := source.Secret, source.ConfigMap; {
	case secret != nil:
		return addKeys(v.pod.node.secrets, "Secret", secret.Name, secret.Items, secret.Optional)
	case configMap != nil:
		return addKeys(v.pod.node.configMaps, "ConfigMap", configMap.Name, configMap.Items, configMap.Optional)
	case source.ServiceAccountToken != nil:
		text, err := v.token(source.ServiceAccountToken)
		into[source.ServiceAccountToken.Path] = file{text, mode}
		return err
	case source.DownwardAPI != nil:
		for _, item := range source.DownwardAPI.Items {
			if item.FieldRef == nil {
				return notSimulated("resourceFieldRef")
			}
			content, err := v.pod.field(item.FieldRef.FieldPath)
			if err != nil {
				return err
			}
			into[item.Path] = file{content, ptr.Deref(item.Mode, mode)}
		}
		return nil
	}
	return notSimulated("this kind of projection")
}

// data returns the keys of a Secret or a ConfigMap in the Pod's namespace.
func (p *pod) data(store cache.Store, kind, name string, optional *bool) (map[string]string, error) {
	object, found, err := store.GetByKey(p.Namespace + "/" + name)
	if err == nil && !found && !ptr.Deref(optional, false) {
		err = fmt.Errorf("the %s %s is missing", kind, name)
	}
	data := map[string]string{}
	var binary map[string][]byte
	switch object := object.(type) {
	case *corev1.Secret:
		binary = object.Data
	case *corev1.ConfigMap:
		binary = object.BinaryData
		maps.Copy(data, object.Data)
	}
	for key, value := range binary {
		data[key] = string(value)
	}
	return data, err
}

// token returns one that is bound to the Pod, and renews it after four fifths of its life.
func (v *volumes) token(source *corev1.ServiceAccountTokenProjection) (string, error) {
	if known := v.tokens[source]; time.Now().Before(known.renewAt) {
		return known.text, nil
	}
	p := v.pod
	issued, err := p.node.client.ServiceAccounts(p.Namespace).CreateToken(p.alive, p.Spec.ServiceAccountName,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			Audiences:         strings.Fields(source.Audience),
			ExpirationSeconds: source.ExpirationSeconds,
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.Name, UID: p.UID},
		}}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	v.tokens[source] = token{issued.Status.Token, time.Now().Add(seconds(*source.ExpirationSeconds) * 4 / 5)}
	return issued.Status.Token, nil
}

// swap replaces all files at once by turning the link ..data, as a kubelet
// does. A program that watches the directory must cope with exactly that.
func (v *volumes) swap(dir string, content files) error {
	version := time.Now().Format("..2006_01_02_15_04_05.000000000")
	current, next := filepath.Join(dir, "..data"), filepath.Join(dir, "..data_tmp")
	keep := map[string]bool{"..data": true, version: true}
	err := os.Mkdir(filepath.Join(dir, version), 0o755)
	for name, file := range content {
		path, mode := filepath.Join(dir, version, name), os.FileMode(file.mode)
		if v.group() != 0 {
			mode |= 0o440
		}
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(file.content), mode), os.Chown(path, 0, v.group()))
	}
	err = errors.Join(err, os.Symlink(version, next), os.Rename(next, current))
	for name := range content {
		top, _, _ := strings.Cut(name, "/")
		keep[top] = true
		if linkErr := os.Symlink(filepath.Join("..data", top), filepath.Join(dir, top)); !errors.Is(linkErr, os.ErrExist) {
			err = errors.Join(err, linkErr)
		}
	}
	entries, readErr := os.ReadDir(dir)
	for _, entry := range entries {
		if !keep[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, readErr)
}
