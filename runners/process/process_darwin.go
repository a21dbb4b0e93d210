package process

import "syscall"

const maxRSSUnit = 1

func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
