package importer

import (
	"fmt"
	"io/fs"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A File is a config file that holds all resources of one type.
type File struct {
	Name    string
	Content []byte
	Mode    fs.FileMode // for the owner alone if the file holds a secret
}

// Files returns a snapshot as config files, with resources in order of name.
func Files(s discovery.Snapshot) ([]File, error) {
	var files []File
	for _, t := range discovery.Types() {
		file := File{Name: t.String() + "s.yaml", Mode: 0o644}
		for r := range s.All(t) {
			text, err := document(r)
			if err != nil {
				return nil, fmt.Errorf("write %v: %w", r.Key(), err)
			}
			if file.Content != nil {
				file.Content = append(file.Content, "---\n"...)
			}
			file.Content = append(file.Content, text...)
			if r.Sensitive() {
				file.Mode = 0o600
			}
		}
		if file.Content != nil {
			files = append(files, file)
		}
	}
	return files, nil
}

func document(r *discovery.Resource) ([]byte, error) {
	m, err := r.Message()
	if err != nil {
		return nil, err
	}
	if r.TTL() > 0 {
		packed, err := anypb.New(m)
		if err != nil {
			return nil, err
		}
		m = &discoveryv3.Resource{Name: r.Key().Name, Ttl: durationpb.New(r.TTL()), Resource: packed}
	}
	return config.MarshalResource(m)
}
