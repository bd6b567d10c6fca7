//go:build !linux

package process

import "os/exec"

// dieWithParent has no mechanism here. The child shares the parent's process group, so Ctrl-C ends both.
func dieWithParent(*exec.Cmd) {}
