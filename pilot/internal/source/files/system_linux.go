package files

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctim.Nano() }

// hasWriter reports whether any process has the file open for writing. fsnotify
// does not pass on inotify's close events, but the kernel refuses a read lease on
// such a file. It answers only the file's owner, or a holder of CAP_LEASE.
func hasWriter(file *os.File) (open, known bool) {
	// NFS and SMB refuse a lease also for want of a grant from their server.
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil {
		return false, false
	}
	switch uint32(system.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return false, false
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		// A lease makes writers wait. If this fails, closing the file ends it.
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
		return false, true
	}
	open = errors.Is(err, unix.EAGAIN)
	return open, open
}
