//go:build heavy

package main

import (
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
)

func TestAFaultInHoppersKernelDoesNotStopTheBundle(t *testing.T) {
	t.Parallel()
	gpu, hung := smallHopper(), make(chan struct{})
	var hangs atomic.Bool
	gpu.Spoil = func(ptx string) string {
		if hangs.Load() && strings.Contains(ptx, "flash_hopper") {
			<-hung
		}
		// No consumer ever releases a stage, so the producer's watchdog traps.
		return regexp.MustCompile(`mbarrier\.arrive\.shared[^;]*;`).ReplaceAllString(ptx, "")
	}
	d := newDesk(t).withCUDA(gpu)
	t.Cleanup(func() { close(hung) })
	host, sets := bundleHost(d)
	d.write("torch.py", "raise ImportError('not here')")
	host.spawn("benchd-gpu/run", sets...).wait(1).says("4 of 5 cases agree", "flash_hopper", "failed: running the kernel")
	d.run(0, "import", "receipts.jsonl")
	d.expect("select conditions->>'attention', status, count(*) from receipts where status <> 'skipped' group by 1, 2 order by 1", "flash,ok,3 flash_hopper,failed,3")

	hangs.Store(true)
	host.spawn("benchd-gpu/run", "--check", "attention=flash_hopper,"+sets[1], "--budget", "20s").wait(1).says("flash_hopper is left out", "4 receipts in")
}
