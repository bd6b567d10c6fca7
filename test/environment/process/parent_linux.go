package process

import (
	"os/exec"
	"syscall"
)

// dieWithParent also covers a parent that panics or is killed. The child's own process group keeps Ctrl-C from
// reaching it, so that the parent can stop things in order.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig, cmd.SysProcAttr.Setpgid = syscall.SIGKILL, true
}
