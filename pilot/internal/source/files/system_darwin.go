package files

import (
	"os"
	"syscall"
)

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctimespec.Nano() }

// hasWriter would report whether any process has the file open for writing.
// macOS has no cheap way to ask.
func hasWriter(*os.File) (open, known bool) { return false, false }
