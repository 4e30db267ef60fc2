package redistest

import (
	"os/exec"
	"syscall"
)

// endWithParent covers a test that panics or times out, and so runs no cleanup.
func endWithParent(process *exec.Cmd) {
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
