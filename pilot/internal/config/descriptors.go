package config

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// registering is held from looking for a type until it is added, because the
// registry panics if it is given a type twice.
var registering sync.Mutex

// hasPrivateTypes is set once the registry has more than Envoy's own types.
var hasPrivateTypes atomic.Bool

// LoadDescriptors makes the message types of binary FileDescriptorSet files
// known to the whole process, as if they had been compiled in, so that they are
// read, redacted and printed like Envoy's own. Known types stay as they are.
func LoadDescriptors(paths ...string) error {
	registering.Lock()
	defer registering.Unlock()
	files := descriptorFiles{pending: map[string]*descriptorpb.FileDescriptorProto{}}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("reading descriptors: %w", err)
		}
		var set descriptorpb.FileDescriptorSet
		if proto.Unmarshal(data, &set) != nil || len(set.GetFile()) == 0 {
			return fmt.Errorf("%s is not a descriptor set; make one with protoc --include_imports --descriptor_set_out", path)
		}
		for _, file := range set.GetFile() {
			files.pending[file.GetName()] = file
		}
		for _, file := range set.GetFile() {
			if _, err := files.FindFileByPath(file.GetName()); err != nil {
				return fmt.Errorf("%s: %w (was it made with --include_imports?)", path, err)
			}
		}
	}
	return nil
}

// descriptorFiles resolves imports, and builds each new file when it is first
// needed. The files that are compiled in come first.
type descriptorFiles struct {
	built   protoregistry.Files
	pending map[string]*descriptorpb.FileDescriptorProto
}

func (f *descriptorFiles) FindFileByPath(path string) (protoreflect.FileDescriptor, error) {
	if file, err := protoregistry.GlobalFiles.FindFileByPath(path); err == nil {
		return file, nil
	}
	source, ok := f.pending[path]
	if !ok {
		return f.built.FindFileByPath(path)
	}
	delete(f.pending, path)
	if file, err := f.built.FindFileByPath(path); err == nil {
		return file, nil
	}
	file, err := protodesc.NewFile(source, f)
	if err != nil {
		return nil, err
	}
	if err := f.built.RegisterFile(file); err != nil {
		return nil, err
	}
	return file, registerMessages(file.Messages())
}

func (f *descriptorFiles) FindDescriptorByName(name protoreflect.FullName) (protoreflect.Descriptor, error) {
	if d, err := f.built.FindDescriptorByName(name); err == nil {
		return d, nil
	}
	return protoregistry.GlobalFiles.FindDescriptorByName(name)
}

func registerMessages(messages protoreflect.MessageDescriptors) error {
	for md := range all(messages) {
		_, linked := protoregistry.GlobalFiles.FindDescriptorByName(md.FullName())
		_, loaded := protoregistry.GlobalTypes.FindMessageByName(md.FullName())
		if linked == nil || loaded == nil || md.IsMapEntry() {
			continue
		}
		hasPrivateTypes.Store(true)
		if err := protoregistry.GlobalTypes.RegisterMessage(dynamicpb.NewMessageType(md)); err != nil {
			return err
		}
		if err := registerMessages(md.Messages()); err != nil {
			return err
		}
	}
	return nil
}
