//go:build linux

package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"
)

// searchPath is the PATH of every image.
const searchPath = "/usr/local/bin:/usr/bin:/bin"

// fromMachine is what every container sees of this machine, read-only: a shell,
// the libraries that its program needs, and harmless devices.
var fromMachine = []string{
	"/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/proc",
	"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom",
}

// mountRoot builds the container's root directory, with its volumes.
func (in *instance) mountRoot(image Image) error {
	in.root = filepath.Join(in.pod.dir, "containers", in.Name)
	if err := errors.Join(os.MkdirAll(in.root, 0o755), unix.Mount("tmpfs", in.root, "tmpfs", 0, "mode=755")); err != nil {
		return err
	}
	at := func(name string) string { return filepath.Join(in.root, name) }
	resolver := fmt.Sprintf("nameserver %s\nsearch %s.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n", IP, in.pod.Namespace)
	hosts := fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", in.pod.ip, in.pod.hostname())
	err := errors.Join(
		os.Mkdir(at("etc"), 0o755), os.Mkdir(at("dev"), 0o755), os.Mkdir(at("dev/shm"), 0o777), os.Mkdir(at("tmp"), 0o777),
		os.WriteFile(at("etc/resolv.conf"), []byte(resolver), 0o644),
		os.WriteFile(at("etc/hosts"), []byte(hosts), 0o644),
		os.Symlink("/proc/self/fd/1", at("dev/stdout")),
		os.Symlink("/proc/self/fd/2", at("dev/stderr")),
		bind(at("dev/shm"), at("dev/shm"), false),
		bind(image.Program, at("usr/local/bin/"+image.Entrypoint), true))
	for _, name := range fromMachine {
		if _, missing := os.Stat(name); missing == nil {
			err = errors.Join(err, bind(name, at(name), true))
		}
	}
	for _, mount := range in.VolumeMounts {
		dir, readOnly := in.pod.volumes.locate(mount.Name)
		err = errors.Join(err, bind(filepath.Join(dir, mount.SubPath), at(mount.MountPath), readOnly || mount.ReadOnly))
	}
	if in.SecurityContext != nil && ptr.Deref(in.SecurityContext.ReadOnlyRootFilesystem, false) {
		err = errors.Join(err, makeReadOnly(in.root))
	}
	return err
}

func (in *instance) unmountRoot() {
	_ = unix.Unmount(in.root, unix.MNT_DETACH) // the node detaches what is left when it stops
}

// bind makes a file or a directory appear at target.
func bind(source, target string, readOnly bool) error {
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		err = os.MkdirAll(target, 0o755)
	default:
		err = cmp.Or(os.MkdirAll(filepath.Dir(target), 0o755), unix.Mknod(target, unix.S_IFREG, 0))
	}
	if err == nil {
		err = unix.Mount(source, target, "", unix.MS_BIND, "")
	}
	if err == nil && readOnly {
		err = makeReadOnly(target)
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", source, err)
	}
	return nil
}

func makeReadOnly(mount string) error {
	return unix.Mount("", mount, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

// lookPath finds a program in the container. One that is missing then fails to start.
func (in *instance) lookPath(program string) string {
	for _, dir := range filepath.SplitList(searchPath) {
		if _, err := os.Lstat(filepath.Join(in.root, dir, program)); err == nil && !path.IsAbs(program) {
			return path.Join(dir, program)
		}
	}
	return path.Join("/", program)
}
