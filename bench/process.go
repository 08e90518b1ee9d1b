package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/plumb-vpa/plumb/e2e/cluster"
)

// cpuTime sums the scheduler's nanoseconds over all threads. The process's own
// figure comes in ticks of 10 ms, which is too coarse for a small fleet.
func cpuTime(t cluster.T, p *cluster.Process) (total time.Duration) {
	for _, file := range cluster.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID())))(t) {
		nanoseconds, _, _ := strings.Cut(string(cluster.Must(os.ReadFile(file))(t)), " ")
		total += time.Duration(cluster.Must(strconv.ParseInt(nanoseconds, 10, 64))(t))
	}
	return total
}

// peakRSS is in MiB, and covers the process's whole life.
func peakRSS(t cluster.T, p *cluster.Process) float64 {
	status := cluster.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID())))(t)
	return cluster.Must(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64))(t) / 1024
}

// awaitCount waits for a count to be reached by a process that must stay alive.
func awaitCount(t cluster.T, p *cluster.Process, want int, count func() int) {
	for deadline := time.Now().Add(time.Hour); count() < want; time.Sleep(10 * time.Millisecond) {
		if p.ExitCode() >= 0 || time.Now().After(deadline) {
			log := p.Log()
			t.Fatalf("the recommender has stopped or stalled:\n%s", log[max(len(log)-2000, 0):])
		}
	}
}

func saveProfile(t cluster.T, p *cluster.Process, folder, name, path string) {
	if data, err := p.Get("/debug/pprof/" + path); err == nil {
		cluster.Check(t, os.WriteFile(filepath.Join(folder, name+".pprof"), []byte(data), 0o644))
	}
}
