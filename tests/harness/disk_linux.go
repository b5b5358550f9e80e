package harness

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Disk can stall the writes of a test's child processes, as a hung disk would.
//
// It needs no privilege and no help from the child. A seccomp filter has the kernel
// suspend each pwrite and sync of the child until the test lets it go on. Sockets
// and pipes use neither call, so they keep working.
type Disk struct {
	stalled sync.RWMutex
	waiting atomic.Int32
}

// NewDisk returns the disk of all processes that the calling test starts from now on.
func NewDisk(t testing.TB) *Disk {
	t.Helper()
	// The filter stays with this thread, so the thread must end with the test.
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // load the number of the system call
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PWRITE64, Jt: 3},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	must(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		t.Fatalf("installing a seccomp filter: %v", errno)
	}
	d := &Disk{}
	var serving sync.WaitGroup
	serving.Go(func() {
		defer unix.Close(int(listener))
		for t.Context().Err() == nil {
			if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 50); ready > 0 {
				d.serve(listener)
			}
		}
	})
	t.Cleanup(serving.Wait)
	return d
}

// serve lets one suspended call go on, once the disk is not stalled.
func (d *Disk) serve(listener uintptr) {
	var call struct { // the kernel's seccomp_notif
		id uint64
		_  [72]byte
	}
	// Either ioctl fails if a signal has interrupted the call, which then comes again.
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
		return
	}
	d.waiting.Add(1)
	defer d.waiting.Add(-1)
	d.stalled.RLock()
	defer d.stalled.RUnlock()
	reply := struct { // seccomp_notif_resp
		id    uint64
		_     [12]byte
		flags uint32
	}{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&reply)))
}

// Stall suspends all writes until resume is called, or the test ends.
func (d *Disk) Stall(t testing.TB) (resume func()) {
	d.stalled.Lock()
	resume = sync.OnceFunc(d.stalled.Unlock)
	t.Cleanup(resume)
	return resume
}

// AwaitStuckWrite waits until a write is suspended.
func (d *Disk) AwaitStuckWrite(t testing.TB) {
	t.Helper()
	Eventually(t, "a write to be stuck", func() error {
		if d.waiting.Load() == 0 {
			return errors.New("nothing is being written")
		}
		return nil
	})
}
